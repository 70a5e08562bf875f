// The blocks of the flat arrays that hold some of a summed tensor, numbered from 0 without gaps.
// They are what ranks share out, so frozen tensors between them cost nothing.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/types.h"
#include "kernels/gpu/launches.h"

namespace paceline::device {

// Blocks that are neighbours in the flat arrays, and so can travel as one.
struct Stretch {
  Range segments;
  Range floats;  // From the first segment to the last, with what lies between them.
  Range room;    // The floats of the whole blocks.
};

class Blocks {
 public:
  // The same as the shards', so that both cut the sum of the squares at the same places.
  static constexpr uint64_t kFloats = 4096;

  // Throws if tensors overlap.
  explicit Blocks(std::span<const Range> tensors);

  [[nodiscard]] uint64_t count() const { return starts_.size() - 1; }
  [[nodiscard]] uint64_t tensors() const { return tensors_; }
  // In the order of the flat arrays.
  [[nodiscard]] std::span<const kernels::gpu::Segment> segments() const { return segments_; }

  [[nodiscard]] Range SegmentsOf(Range blocks) const {
    return {starts_[blocks.begin], starts_[blocks.end]};
  }
  [[nodiscard]] std::vector<Stretch> StretchesOf(Range blocks) const;

 private:
  uint64_t tensors_;
  std::vector<kernels::gpu::Segment> segments_;
  std::vector<uint64_t> starts_;  // Each block's first segment, and then their number.
  std::vector<uint64_t> breaks_;  // The blocks that end a stretch by not following the one before.
};

}  // namespace paceline::device
