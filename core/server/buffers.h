// What a step makes of a buffer, such as BatchNorm's statistics, from each micro-batch's value of
// it.
#pragma once

#include <span>

#include "kernels/mean.h"
#include "proto/model.pb.h"

namespace paceline {

// A float that differs among `values` becomes their weighted mean. All else takes the first one's
// bits. Each element is on its own, so it does not matter where a shard ends.
void MergeBuffer(pb::TensorInfo::Dtype dtype, std::span<const kernels::Term> values,
                 std::span<float> out);

}  // namespace paceline
