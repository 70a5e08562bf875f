// Converts between a parameter as the model has it, and its master weights, which are floats.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "core/checkpoint/file_system.h"
#include "proto/model.pb.h"

namespace paceline {

// For F32, BF16 or F16. It is exact.
void Widen(pb::TensorInfo::Dtype dtype, std::span<const std::byte> values, float* out);

// A read-only view of a file of floats, in which each is rounded to the nearest BF16 or F16. So
// offsets in it are half those in `floats`.
std::shared_ptr<File> Narrowed(pb::TensorInfo::Dtype dtype, std::shared_ptr<File> floats);

}  // namespace paceline
