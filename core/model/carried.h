// Carried state: bytes that a micro-batch number keeps from step to step, whoever computes it.
//
// In a checkpoint they follow the arrays, as one more: micro-batch after micro-batch, each padded
// to whole floats.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/runtime/node.h"
#include "google/protobuf/repeated_field.h"

namespace paceline {

// Of one micro-batch: what a trainer may carry, and that with a replica's optimizer in `diloco`.
inline constexpr size_t kMaxCarriedBytes = 16 << 20;
inline constexpr size_t kMaxStateBytes = size_t{1} << 36;

using CarriedSizes = google::protobuf::RepeatedField<uint64_t>;

uint64_t CarriedFloats(const CarriedSizes& sizes);
// Zeroed memory for so much state. Nobody writes to it again once it has been filled.
Slice AllocateCarried(Environment& env, size_t bytes);
// `packed` is zeroed, and has the floats for all.
void PackCarried(std::span<const Slice> states, const Slice& packed);
// They are parts of `packed`.
std::vector<Slice> UnpackCarried(const Slice& packed, const CarriedSizes& sizes);

}  // namespace paceline
