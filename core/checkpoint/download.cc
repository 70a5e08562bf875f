#include "core/checkpoint/download.h"

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "core/runtime/work.h"

namespace paceline {
namespace {

uint64_t ExtentFloats(const Array& array) {
  return std::max<uint64_t>(kExtentFloats / array.unit, 1) * array.unit;
}

}  // namespace

const Array* FindArray(std::span<const Array> arrays, const pb::Extent& extent) {
  const auto array = std::ranges::lower_bound(
      arrays, std::pair(extent.array(), extent.end()), {},
      [](const Array& each) { return std::pair(each.number, each.floats.end); });
  const Range range = RangeOf(extent);
  const bool fits = array != arrays.end() && array->number == extent.array() &&
                    array->floats.Contains(range) && !range.empty() &&
                    range.size() <= ExtentFloats(*array) && range.begin % array->unit == 0 &&
                    range.end % array->unit == 0;
  return fits ? &*array : nullptr;
}

absl::StatusOr<std::vector<Slice>> ReadExtents(
    std::span<const pb::Extent> extents,
    const std::function<absl::Status(uint32_t array, Range floats, std::span<std::byte> out)>&
        read) {
  const auto are_apart = [](const pb::Extent& a, const pb::Extent& b) {
    return a.array() != b.array() || a.end() != b.begin();
  };
  std::vector<Slice> data;
  while (!extents.empty()) {
    const size_t before_gap = std::ranges::adjacent_find(extents, are_apart) - extents.begin();
    const std::span neighbours = extents.first(std::min(before_gap + 1, extents.size()));
    const Range floats{neighbours.front().begin(), neighbours.back().end()};
    const Slice all = HeapSlice(floats.bytes());
    RETURN_IF_ERROR(read(neighbours.front().array(), floats, all.bytes()));
    CountWork(all.size());
    for (const pb::Extent& extent : neighbours) {
      data.push_back(all.Floats({extent.begin() - floats.begin, extent.end() - floats.begin}));
    }
    extents = extents.subspan(neighbours.size());
  }
  return data;
}

Download::Download(Step step, std::span<const Array> arrays, size_t window_extents, uint32_t chunk,
                   std::optional<uint32_t> shard)
    : step_(step), window_extents_(window_extents), chunk_(chunk), shard_(shard) {
  for (const Array& array : arrays) {
    if (!array.floats.empty()) unrequested_.push_back(array);
  }
}

std::optional<pb::Extent> Download::NextRequest() {
  if (unrequested_.empty() || window_.size() == window_extents_) return std::nullopt;
  Array& array = unrequested_.front();
  pb::Extent& extent = window_.emplace_back(Transfer{.unit = array.unit}).extent;
  extent.set_step(step_);
  extent.set_chunk(chunk_);
  extent.set_array(array.number);
  extent.set_begin(array.floats.begin);
  // Extents end on a grid, so that readers of the same floats ask for the same extents.
  array.floats.begin = std::min(
      (array.floats.begin / ExtentFloats(array) + 1) * ExtentFloats(array), array.floats.end);
  extent.set_end(array.floats.begin);
  if (shard_ && array.number >= kFirstSectionArray) extent.set_shard(*shard_);
  if (array.floats.empty()) unrequested_.pop_front();
  return extent;
}

std::vector<pb::Extent> Download::Awaited() const {
  std::vector<pb::Extent> extents;
  for (const Transfer& transfer : window_) {
    if (!transfer.arrived) extents.push_back(transfer.extent);
  }
  return extents;
}

Slice Download::Place(const pb::Extent& extent, size_t bytes) {
  return FindAwaited(extent, bytes) != nullptr ? HeapSlice(bytes) : Slice();
}

void Download::OnFetched(const pb::Extent& extent, Slice data) {
  if (Transfer* transfer = FindAwaited(extent, data.size())) {
    transfer->arrived = true;
    transfer->data = std::move(data);
  }
}

std::optional<uint32_t> Download::array() const {
  if (!window_.empty()) return window_.front().extent.array();
  if (!unrequested_.empty()) return unrequested_.front().number;
  return std::nullopt;
}

uint64_t Download::position() const {
  return window_.empty() ? unrequested_.front().floats.begin : window_.front().extent.begin();
}

Download::Transfer* Download::front() {
  return !window_.empty() && window_.front().arrived ? &window_.front() : nullptr;
}

Download::Transfer* Download::FindAwaited(const pb::Extent& extent, size_t bytes) {
  const auto found = std::ranges::find_if(window_, [&](const Transfer& transfer) {
    return !transfer.arrived && transfer.extent.array() == extent.array() &&
           RangeOf(transfer.extent) == RangeOf(extent);
  });
  if (extent.step() != step_ || found == window_.end()) return nullptr;
  const size_t whole = RangeOf(extent).bytes();
  const bool some_records = bytes < whole && bytes % (found->unit * sizeof(float)) == 0;
  return bytes == whole || (found->extent.has_shard() && some_records) ? &*found : nullptr;
}

}  // namespace paceline
