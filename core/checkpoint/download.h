// Fetches a snapshot's arrays from another process, a few extents at a time, and yields them in
// order. The receiver sets the pace, so a slow disk costs no memory and a busy sender is not
// rushed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/model/contents.h"
#include "core/runtime/node.h"

namespace paceline {

// The size of an extent: small, so that it never holds an event loop up. One record may be larger.
inline constexpr uint64_t kExtentFloats = 1 << 16;

// How many extents a download has under way, if so many downloads share a process. On a busy
// machine a round trip takes a tenth of a second, in which the threads along the way await their
// turns.
constexpr size_t WindowExtents(size_t downloads) {
  return std::max<size_t>(64 / std::max<size_t>(downloads, 1), 4);
}

inline Range RangeOf(const pb::Extent& extent) { return {extent.begin(), extent.end()}; }

// The array that has this extent, or null if no download would ask for such an extent.
const Array* FindArray(std::span<const Array> arrays, const pb::Extent& extent);

// Returns the floats of each. Neighbours are read with one call.
absl::StatusOr<std::vector<Slice>> ReadExtents(
    std::span<const pb::Extent> extents,
    const std::function<absl::Status(uint32_t array, Range floats, std::span<std::byte> out)>&
        read);

class Download {
 public:
  struct Transfer {
    pb::Extent extent;
    uint64_t unit = 1;
    bool arrived = false;
    Slice data;
  };

  // `chunk` is as in Extent. With `shard`, a section's extents bring only the records that this
  // server holds.
  Download(Step step, std::span<const Array> arrays, size_t window_extents, uint32_t chunk = 0,
           std::optional<uint32_t> shard = std::nullopt);

  // The next extent to ask for, if there is room for it.
  std::optional<pb::Extent> NextRequest();

  // The extents that have been asked for and have not arrived.
  [[nodiscard]] std::vector<pb::Extent> Awaited() const;

  // Memory for an extent that is awaited, and nothing for any other.
  Slice Place(const pb::Extent& extent, size_t bytes);
  void OnFetched(const pb::Extent& extent, Slice data);

  // The array of the next extent in order, unless all are done.
  [[nodiscard]] std::optional<uint32_t> array() const;
  // Where that extent begins. Needs array().
  [[nodiscard]] uint64_t position() const;
  // The next extent in order, or null until it has arrived.
  Transfer* front();
  void Pop() { window_.pop_front(); }

 private:
  Transfer* FindAwaited(const pb::Extent& extent, size_t bytes);

  Step step_;
  size_t window_extents_;
  uint32_t chunk_;
  std::optional<uint32_t> shard_;
  std::deque<Array> unrequested_;
  std::deque<Transfer> window_;
};

}  // namespace paceline
