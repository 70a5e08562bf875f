// Compares two sets of stored tensors bit by bit, a piece at a time.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/checkpoint/safetensors.h"

namespace paceline {

struct TensorDifference {
  std::string name;
  // "F32 [256, 784]", or empty where it is missing. Elements are compared only if these agree.
  std::string first_form;
  std::string second_form;
  uint64_t elements = 0;
  uint64_t differing = 0;
  double largest = 0;  // Infinite if one of a differing pair is not finite.
};

struct WeightsDifference {
  uint64_t tensors = 0;                     // The names in either.
  std::vector<TensorDifference> differing;  // By name.
};

absl::StatusOr<WeightsDifference> CompareWeights(const StoredWeights& first,
                                                 const StoredWeights& second);

// "3 of 640 elements differ, by at most 0.25", or "F32 [3] against nothing".
std::string Describe(const TensorDifference& difference);

}  // namespace paceline
