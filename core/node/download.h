// Fetches a checkpoint's arrays from other processes, a few chunks at a time, and yields them in
// order. The receiver sets the pace, so a slow disk costs no memory and a busy sender is not
// rushed.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "core/node/node.h"

namespace paceline {

// Small, so that little work is under way when a server needs the processor for a step.
inline constexpr uint64_t kChunkFloats = 1 << 16;

inline Range RangeOf(const pb::Extent& extent) { return {extent.begin(), extent.end()}; }

class Download {
 public:
  struct Chunk {
    uint32_t source = 0;
    pb::Extent extent;
    Slice data;
  };

  // Fetches `arrays` arrays one after another. Source i has `sources[i]` of each.
  Download(Step step, uint32_t arrays, std::vector<Range> sources);

  // The next chunk to ask its source for, if there is room for it.
  std::optional<Chunk> NextRequest();

  // Memory for a chunk that is awaited, and nothing for any other.
  Slice Place(const pb::Extent& extent, size_t bytes);
  void OnChunk(const pb::Extent& extent, Slice data);

  // The next chunk in order, once it has arrived.
  std::optional<Chunk> NextArrival();

  [[nodiscard]] bool done() const { return array_ == arrays_ && window_.empty(); }
  [[nodiscard]] Step step() const { return step_; }

 private:
  Chunk* FindAwaited(const pb::Extent& extent, size_t bytes);
  void SkipExhaustedSources();

  Step step_;
  uint32_t arrays_;
  std::vector<Range> sources_;
  // Where the next request starts.
  uint32_t array_ = 0;
  uint32_t source_ = 0;
  uint64_t taken_ = 0;
  std::deque<Chunk> window_;
};

}  // namespace paceline
