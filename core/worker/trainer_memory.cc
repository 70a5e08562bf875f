#include "core/worker/trainer_memory.h"

#include <algorithm>

#include "core/runtime/work.h"

namespace paceline {
namespace {

// Smaller buffers are not worth faulting in again.
constexpr uint64_t kManyLoopsOfBytes = 4;

}  // namespace

void TrainerMemory::MapWeights(LinkId trainer, std::span<const Slice> chunks) {
  mapped_.resize(chunks.size());
  uint64_t offset = 0;
  for (size_t i = 0; i < chunks.size(); ++i) {
    if (!chunks[i].empty() && chunks[i] != mapped_[i]) {
      mapped_[i] = chunks[i];
      pb::Message message;
      message.mutable_mapping()->set_offset(offset);
      env_.Send(trainer, message, chunks[i]);
    }
    offset += chunks[i].size() / sizeof(float);
  }
}

Slice TrainerMemory::LendGradient(size_t bytes) {
  if (discarding_.Take()) surplus_.clear();
  is_large_ = bytes > kManyLoopsOfBytes * env_.loop_bytes();
  return gradients_.Lend(bytes);
}

void TrainerMemory::ReleaseSurplus(Step step) {
  if (std::exchange(step_, step) == step || !is_large_ || discarding_.running()) return;
  discarding_.Take();
  surplus_.clear();
  surplus_ = gradients_.TakeSurplus();
  if (surplus_.empty()) return;
  discarding_.Start(kMayBlock, [this] {
    for (const Slice& buffer : surplus_) {
      ForEachStride({0, buffer.size() / sizeof(float)},
                    [&](Range stride) { buffer.Floats(stride).Discard(); });
    }
  });
}

// When this grows, the trainer keeps the old buffer for the rows that are in it.
Slice TrainerMemory::PlaceRows(Range place) {
  if (const size_t bytes = (place.end + 1) * sizeof(float); rows_.size() < bytes) {
    rows_ = env_.Allocate(2 * bytes, Sharing::kShared);
  }
  return rows_.Floats(place);
}

}  // namespace paceline
