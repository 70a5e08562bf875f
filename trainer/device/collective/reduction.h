// What the ranks of an all-reduce on devices are asked, and what each answers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/exact_sum.h"
#include "core/base/types.h"

namespace paceline::device {

// The same in every rank, but for `rank`.
struct Reduction {
  struct Share {
    uint32_t rank = 0;  // That holds this micro-batch's gradient.
    float weight = 0;
    std::vector<uint64_t> absent;  // Tensors, ascending.
    bool retracted = false;        // What an early reduction has read of it may be out of date.

    bool operator==(const Share&) const = default;
  };

  uint64_t group = 0;  // Another number means other ranks, at another address.
  std::string address;
  uint32_t rank = 0;
  uint32_t ranks = 0;
  std::vector<Share> shares;  // By micro-batch.
  // Lets the transport add, in place of our kernel, which gives up the same bits.
  bool unordered = false;
  Duration timeout{};
};

// What a preview has beside the mean. All are on the device.
struct PreviewArrays {
  float* weights = nullptr;   // By micro-batch.
  double* squares = nullptr;  // Of each of the mean's segments.
  // So many bytes for each micro-batch, which its rank fills in and sends to all.
  void* slots = nullptr;
  uint64_t slot_bytes = 0;
};

// Flat arrays on the device.
struct Operands {
  // By micro-batch, and null for other ranks'. Those of a subtree that has been folded are one and
  // the same. They are left as they are.
  std::vector<const float*> gradients;
  // Its floats that share a block with a summed tensor may be overwritten, too.
  float* mean = nullptr;
  std::optional<PreviewArrays> preview;  // For an early reduction, in all ranks or none.
};

struct Reduced {
  // Of this rank's part of the mean. Those of all ranks add up to the whole.
  ExactSum squares;
  bool finite = true;
  bool previewed = false;  // The mean is the one that Collective::Preview() gave.
  // Unless empty, why there is no mean. Only another group can go on from that.
  std::string trouble;
};

}  // namespace paceline::device
