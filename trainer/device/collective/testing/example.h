// A step's gradients made from a seed, and their mean as the CPU's kernels give it.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "core/base/exact_sum.h"
#include "core/base/types.h"
#include "trainer/device/collective/collective.h"

namespace paceline::device {

using Random = std::mt19937_64;
using Shares = std::vector<Reduction::Share>;

// Empty, tiny and long ones, in any order, with and without padding and frozen blocks between.
std::vector<Range> RandomTensors(Random& random, size_t count);
// Held in runs of any length. Some have no weight, and some lack tensors.
Shares RandomShares(Random& random, uint32_t micro_batches, uint32_t ranks, size_t tensors);
// Runs of that many micro-batches go to each rank in turn.
Shares DealtShares(uint32_t micro_batches, uint32_t ranks, uint32_t run);

struct Example {
  // All that should not be read is NaN.
  Example(std::vector<Range> tensors, Shares shares, uint64_t seed);
  // Again, after a change of the gradients.
  void ComputeMean();

  std::vector<Range> tensors;
  Shares shares;
  std::vector<std::vector<float>> gradients;
  std::vector<float> mean;
  ExactSum squares;
  bool finite = true;
};

}  // namespace paceline::device
