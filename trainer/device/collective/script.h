// One rank's part of a Schedule, spelled out as launches and transfers. Writing it runs nothing.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/gpu/launches.h"
#include "trainer/device/collective/blocks.h"
#include "trainer/device/collective/reduction.h"
#include "trainer/device/collective/schedule.h"
#include "trainer/device/collective/tables.h"

namespace paceline::device {

// All on the device.
struct Arrays {
  std::span<const float* const> gradients;
  float* mean = nullptr;
  const kernels::gpu::Segment* segments = nullptr;  // Those of the Blocks.
  float* scratch = nullptr;
  double* squares = nullptr;  // Room for one of each segment.
};

// One call of Transport::Exchange().
struct Transfers {
  std::vector<Transport::Transfer> sends;
  std::vector<Transport::Transfer> receives;
};

// To be done on one stream, in the order of the fields.
struct Script {
  struct Round {
    uint32_t bucket = 0;
    std::vector<kernels::gpu::Sum> subtree_sums;
    std::vector<Transfers> scatter;
    std::vector<kernels::gpu::Sum> sums;
    std::vector<std::span<float>> all_reduces;
    std::vector<Transfers> gather;
    kernels::gpu::Squares squares;  // Of the part that this rank owns.
  };

  std::vector<Round> rounds;
  std::span<const double> squares;  // Where the rounds leave theirs.
};

Script WriteScript(const Reduction& reduction, const Blocks& blocks, const Schedule& schedule,
                   const Arrays& arrays, Tables& tables);

// Sends each rank the slots of all others' micro-batches.
std::vector<Transfers> WriteSlotExchanges(const Reduction& reduction, const PreviewArrays& arrays);

// The weighted sum of all the shares, undivided, into the place of the mean.
kernels::gpu::Sum WriteFold(const Reduction& reduction, const Blocks& blocks, const Arrays& arrays,
                            Tables& tables);

// Each rank sums its own share of the mean, and the transport adds those.
Script WriteUnorderedScript(const Reduction& reduction, const Blocks& blocks,
                            const Schedule& schedule, const Arrays& arrays, Tables& tables);

}  // namespace paceline::device
