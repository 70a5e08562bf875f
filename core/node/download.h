// Fetches a checkpoint's arrays from other processes, a few chunks at a time, and yields them in
// order. The receiver sets the pace, so a slow disk costs no memory and a busy sender is not
// rushed.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>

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

  // Fetches `arrays` arrays one after another. Source i has `sources[i]` of each. Then comes the
  // carried state, from source 0.
  Download(Step step, uint32_t arrays, std::span<const Range> sources, uint64_t carried_floats);

  // The next chunk to ask its source for, if there is room for it.
  std::optional<Chunk> NextRequest();

  // Memory for a chunk that is awaited, and nothing for any other.
  Slice Place(const pb::Extent& extent, size_t bytes);
  void OnChunk(const pb::Extent& extent, Slice data);

  // The next chunk in order, once it has arrived.
  std::optional<Chunk> NextArrival();

  [[nodiscard]] bool done() const { return unrequested_.empty() && window_.empty(); }
  [[nodiscard]] Step step() const { return step_; }

 private:
  struct Part {
    uint32_t source = 0;
    uint32_t array = 0;
    Range range;
  };

  Chunk* FindAwaited(const pb::Extent& extent, size_t bytes);

  Step step_;
  std::deque<Part> unrequested_;
  std::deque<Chunk> window_;
};

}  // namespace paceline
