// Fetches a snapshot's arrays from another process, a few chunks at a time, and yields them in
// order. The receiver sets the pace, so a slow disk costs no memory and a busy sender is not
// rushed.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "core/model/contents.h"
#include "core/node/node.h"

namespace paceline {

// Small, so that little work is under way when a server needs the processor for a step. One record
// may be larger.
inline constexpr uint64_t kChunkFloats = 1 << 16;

inline Range RangeOf(const pb::Extent& extent) { return {extent.begin(), extent.end()}; }

// The array of which a download could ask for this, or null.
const Array* FindChunk(std::span<const Array> arrays, const pb::Extent& extent);

class Download {
 public:
  struct Chunk {
    pb::Extent extent;
    uint64_t unit = 1;
    bool arrived = false;
    Slice data;
  };

  // With `shard`, a section's chunks bring only the records that this server holds.
  Download(Step step, std::span<const Array> arrays, std::optional<uint32_t> shard = std::nullopt);

  // The next chunk to ask for, if there is room for it.
  std::optional<pb::Extent> NextRequest();

  // Those that have been asked for and have not arrived.
  [[nodiscard]] std::vector<pb::Extent> Awaited() const;

  // Memory for a chunk that is awaited, and nothing for any other.
  Slice Place(const pb::Extent& extent, size_t bytes);
  void OnChunk(const pb::Extent& extent, Slice data);

  // The array of the next chunk in order, unless all are done.
  [[nodiscard]] std::optional<uint32_t> array() const;
  // That chunk, or null until it has arrived.
  Chunk* front();
  void Pop() { window_.pop_front(); }

 private:
  Chunk* FindAwaited(const pb::Extent& extent, size_t bytes);

  Step step_;
  std::optional<uint32_t> shard_;
  std::deque<Array> unrequested_;
  std::deque<Chunk> window_;
};

}  // namespace paceline
