// One trainer's part in summing a step's gradients, which lie on several devices, into the same
// mean on each. It knows only a Device and a Transport, so NCCL and sockets run the very same code.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/base/exact_sum.h"
#include "core/base/types.h"
#include "trainer/device/device.h"

namespace paceline::device {

// The same in every rank, but for `rank`.
struct Reduction {
  struct Share {
    uint32_t rank = 0;  // That holds this micro-batch's gradient.
    float weight = 0;
    std::vector<uint64_t> absent;  // Tensors, ascending.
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

struct Reduced {
  // Of this rank's part of the mean. Those of all ranks add up to the whole.
  ExactSum squares;
  bool finite = true;
  // Unless empty, why there is no mean. Only another group can go on from that.
  std::string trouble;
};

class Collective {
 public:
  // `tensors` are where each declared tensor lies in the flat arrays: empty unless it is summed
  // here.
  Collective(Device& device, std::span<const Range> tensors);
  ~Collective();

  // For rank 0, before a group's first reduction.
  std::string MakeAddress();

  // Leaves in `out`, which may be the first of `gradients`, the weighted sum of a subtree, of which
  // `shares` and `gradients` have each micro-batch. All work on them must be over, and is on
  // return.
  void Fold(std::span<const Reduction::Share> shares, std::span<const float* const> gradients,
            float* out);
  // `gradients` are flat arrays by micro-batch, null for other ranks', and are left as they are.
  // Those of a subtree that has been folded are one and the same.
  // They are read, and `mean` written, after all that is now on `stream`. It returns when that is
  // over, or has been aborted: by a failed link, the timeout, or `goes_on`, which it asks every
  // millisecond or so. It throws for what another group would not mend, such as a lack of memory.
  // Floats of `mean` that share a block with a summed tensor may be overwritten, too.
  Reduced Reduce(const Reduction& reduction, std::span<const float* const> gradients, float* mean,
                 Stream stream, const std::function<bool()>& goes_on);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace paceline::device
