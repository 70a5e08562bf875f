// What a step makes of a buffer, such as BatchNorm's statistics, from each micro-batch's value of
// it.
#pragma once

#include <span>

#include "core/model/layout.h"
#include "kernels/mean.h"

namespace paceline {

// Merges `values` pairwise, in the tree of kernels/mean.h. Two floats that differ become their
// weighted mean, or their minimum or maximum if the segment says so, and all else takes the left
// one's bits. Each element is on its own, so it does not matter where a shard ends. `out` may be
// the first value.
void MergeBuffer(const Segment& buffer, std::span<const kernels::Term> values,
                 std::span<float> out);

// With this weight, a subtree's merged value can stand in for its terms.
float TreeWeight(std::span<const kernels::Term> terms);

}  // namespace paceline
