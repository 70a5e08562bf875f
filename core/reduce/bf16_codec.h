// A micro-batch's gradient with `gradients: bf16`: its parameters' floats as bfloat16, and all
// else, such as buffers, as it is.
//
// Where nothing is packed, the same floats are rounded instead. So the result is the same over any
// links, and whether or not a worker sums a subtree first. Such a sum travels in 32 bits.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/base/types.h"
#include "proto/model.pb.h"

namespace paceline {

class Bf16Codec {
 public:
  explicit Bf16Codec(const pb::Declaration& declaration);

  // In each of these, `floats` points to the first of that range of the flat array.
  [[nodiscard]] size_t PackedBytes(Range range) const;
  void Pack(Range range, const float* floats, std::byte* packed) const;
  // The packed bytes lie at the end of the floats' own place.
  void Unpack(Range range, float* floats) const;
  void Round(Range range, float* floats) const;

 private:
  // Calls visit(offset, count, narrow) for each run of the range, in order.
  void ForEachRun(Range range, const auto& visit) const;
  // The same, in strides that count as work.
  void WorkThrough(Range range, const auto& visit) const;

  std::vector<Range> runs_;  // Of parameters, with their padding.
};

}  // namespace paceline
