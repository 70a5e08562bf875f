#include "core/node/download.h"

#include <algorithm>
#include <utility>

namespace paceline {
namespace {

constexpr size_t kWindowChunks = 4;

}  // namespace

Download::Download(Step step, uint32_t arrays, std::vector<Range> sources)
    : step_(step), arrays_(arrays), sources_(std::move(sources)) {
  SkipExhaustedSources();
}

std::optional<Download::Chunk> Download::NextRequest() {
  if (array_ == arrays_ || window_.size() == kWindowChunks) return std::nullopt;
  const uint64_t begin = sources_[source_].begin + taken_;
  const uint64_t end = std::min(begin + kChunkFloats, sources_[source_].end);
  Chunk& chunk = window_.emplace_back(Chunk{.source = source_});
  chunk.extent.set_step(step_);
  chunk.extent.set_array(array_);
  chunk.extent.set_begin(begin);
  chunk.extent.set_end(end);
  taken_ += end - begin;
  SkipExhaustedSources();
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

void Download::SkipExhaustedSources() {
  while (array_ < arrays_ && taken_ == sources_[source_].size()) {
    taken_ = 0;
    source_ = (source_ + 1) % sources_.size();
    if (source_ == 0) ++array_;
  }
}

}  // namespace paceline
