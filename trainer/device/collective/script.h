// One rank's part of a Schedule, spelled out as launches and transfers. Writing it runs nothing.
#pragma once

#include <span>
#include <vector>

#include "kernels/gpu/launches.h"
#include "trainer/device/collective/blocks.h"
#include "trainer/device/collective/collective.h"
#include "trainer/device/collective/schedule.h"
#include "trainer/device/collective/tables.h"

namespace paceline::device {

// All on the device.
struct Arrays {
  std::span<const float* const> gradients;
  float* mean = nullptr;
  const kernels::gpu::Segment* segments = nullptr;  // Those of the Blocks.
  float* scratch = nullptr;
};

struct Transfers {
  std::vector<Transport::Transfer> sends;
  std::vector<Transport::Transfer> receives;
};

// To be done on one stream, in the order of the fields.
struct Script {
  struct Round {
    std::vector<kernels::gpu::Sum> subtree_sums;
    Transfers scatter;
    std::vector<kernels::gpu::Sum> sums;
  };

  std::vector<Round> rounds;
  std::vector<std::span<float>> all_reduces;
  Transfers gather;
};

Script WriteScript(const Reduction& reduction, const Blocks& blocks, const Schedule& schedule,
                   const Arrays& arrays, Tables& tables);

// The weighted sum of all the shares, undivided, into the place of the mean.
kernels::gpu::Sum WriteFold(const Reduction& reduction, const Blocks& blocks, const Arrays& arrays,
                            Tables& tables);

// Each rank sums its own share of the mean, and the transport adds those.
Script WriteUnorderedScript(const Reduction& reduction, const Blocks& blocks, const Arrays& arrays,
                            Tables& tables);

}  // namespace paceline::device
