#include "core/worker/trainer_memory.h"

#include <algorithm>

#include "core/runtime/work.h"

namespace paceline {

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

Slice TrainerMemory::GradientFor(Step step, size_t bytes) {
  // An earlier process may have declared another model.
  if (!gradients_.empty() && gradients_[0].memory.size() != bytes) gradients_.clear();
  for (const GradientBuffer& buffer : gradients_) {
    if (buffer.lent_for < step) return buffer.memory;
  }
  return gradients_.emplace_back(GradientBuffer{env_.Allocate(bytes, Sharing::kShared)}).memory;
}

void TrainerMemory::Lend(const Slice& gradient, Step step) {
  const auto own = std::ranges::find(gradients_, gradient, &GradientBuffer::memory);
  if (own != gradients_.end()) own->lent_for = step;
}

void TrainerMemory::OnRollback() {
  for (GradientBuffer& buffer : gradients_) buffer.lent_for = {};
}

// When this grows, the trainer keeps the old buffer for the rows that are in it.
Slice TrainerMemory::PlaceRows(Range place) {
  if (const size_t bytes = (place.end + 1) * sizeof(float); rows_.size() < bytes) {
    rows_ = env_.Allocate(2 * bytes, Sharing::kShared);
  }
  return rows_.Floats(place);
}

std::optional<Slice> TrainerMemory::CopyOf(const Slice& saved) {
  // The process whose state was being copied may have ended since, and another have saved its own.
  std::optional<std::pair<Slice, Slice>> copied = copying_.Take();
  if (saved.empty()) return std::nullopt;
  if (!copying_.busy() && (!copied || copied->first != saved)) {
    copying_.Start(saved.size(), [saved, to = env_.Allocate(saved.size(), Sharing::kShared)] {
      CopyBytes(saved.bytes(), to.bytes().data());
      return std::pair(saved, to);
    });
    copied = copying_.Take();
  }
  return copied ? std::optional(std::move(copied->second)) : std::nullopt;
}

}  // namespace paceline
