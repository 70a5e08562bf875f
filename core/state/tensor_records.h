// What replicas hand over of single tensors. trainer/paceline.h has the format, under "Records".
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/range_set.h"
#include "core/model/layout.h"
#include "core/runtime/buffer.h"

namespace paceline {

// The tensor of a record that has all the rest of a replica's state.
inline constexpr uint32_t kNoTensor = 0xffffffff;
// The array of a record that has the bytes of one of a device's storages. It goes with the
// optimizer's state of its tensor, or with the rest, and `updates` numbers it among those.
inline constexpr uint32_t kStorageArray = 1004;
// The size of a record's head, and what its data is padded to.
inline constexpr size_t kRecordUnitBytes = 64;

struct TensorRecord {
  uint32_t tensor = 0;
  uint32_t array = 0;  // As in core/model/contents.h.
  uint64_t updates = 0;
  Slice data;
  Slice whole;  // With its head and its padding.
};

// Follows own states as they arrive, so that a holder need never have those of other holders.
class OwnStateFilter {
 public:
  OwnStateFilter(const Layout& layout, RangeSet held) : layout_(layout), held_(std::move(held)) {}

  // Copies the next whole units to `out`, except for the data of records that are not held.
  void Copy(std::span<const std::byte> next, std::byte* out);

 private:
  const Layout& layout_;
  RangeSet held_;
  uint64_t left_ = 0;  // Of the present record's data.
  bool keeps_ = true;
};

// Checks only that they are whole.
absl::StatusOr<std::vector<TensorRecord>> SplitRecords(Slice bytes);
// Each passes if it is the own state or a storage of a tensor of layout.own() or of kNoTensor, or
// the weights of a parameter, or one of the first `arrays` or the gradient of a tensor of
// layout.served().
absl::StatusOr<std::vector<TensorRecord>> ReadRecords(Slice bytes, const Layout& layout,
                                                      uint32_t arrays);

}  // namespace paceline
