#include "core/node/download.h"

#include <algorithm>
#include <utility>

#include "core/model/carried.h"

namespace paceline {
namespace {

constexpr size_t kWindowChunks = 4;

}  // namespace

Download::Download(Step step, uint32_t arrays, std::span<const Range> sources,
                   uint64_t carried_floats)
    : step_(step) {
  for (uint32_t array = 0; array < arrays; ++array) {
    for (uint32_t source = 0; source < sources.size(); ++source) {
      if (!sources[source].empty()) unrequested_.push_back({source, array, sources[source]});
    }
  }
  if (carried_floats > 0) unrequested_.push_back({0, kCarriedArray, {0, carried_floats}});
}

std::optional<Download::Chunk> Download::NextRequest() {
  if (unrequested_.empty() || window_.size() == kWindowChunks) return std::nullopt;
  Part& part = unrequested_.front();
  Chunk& chunk = window_.emplace_back(Chunk{.source = part.source});
  chunk.extent.set_step(step_);
  chunk.extent.set_array(part.array);
  chunk.extent.set_begin(part.range.begin);
  part.range.begin = std::min(part.range.begin + kChunkFloats, part.range.end);
  chunk.extent.set_end(part.range.begin);
  if (part.range.empty()) unrequested_.pop_front();
  return chunk;
}

Slice Download::Place(const pb::Extent& extent, size_t bytes) {
  return FindAwaited(extent, bytes) != nullptr ? HeapSlice(bytes) : Slice();
}

void Download::OnChunk(const pb::Extent& extent, Slice data) {
  if (Chunk* chunk = FindAwaited(extent, data.size())) chunk->data = std::move(data);
}

std::optional<Download::Chunk> Download::NextArrival() {
  if (window_.empty() || window_.front().data.empty()) return std::nullopt;
  Chunk chunk = std::move(window_.front());
  window_.pop_front();
  return chunk;
}

Download::Chunk* Download::FindAwaited(const pb::Extent& extent, size_t bytes) {
  if (extent.step() != step_ || RangeOf(extent).bytes() != bytes) return nullptr;
  const auto found = std::ranges::find_if(window_, [&](const Chunk& chunk) {
    return chunk.data.empty() && chunk.extent.array() == extent.array() &&
           RangeOf(chunk.extent) == RangeOf(extent);
  });
  return found == window_.end() ? nullptr : &*found;
}

}  // namespace paceline
