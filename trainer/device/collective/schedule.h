// Who sums what, and when. It is the same in every rank, and touches no device.
//
// Each rank *owns* an even run of the blocks. In the *scatter*, it is sent that part of all others'
// gradients, and sums them in the tree of kernels/mean.h. In the *gather*, it sends that part of
// the mean to all. A rank that holds a whole subtree of micro-batches sends only their sum, which
// changes no bit. What is on its way needs scratch memory, so the scatter takes as many *rounds* as
// keep that near the model's size.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/types.h"
#include "trainer/device/collective/collective.h"

namespace paceline::device {

struct Subtree {
  uint32_t rank = 0;
  Range micro_batches;

  bool operator==(const Subtree&) const = default;
};

class Schedule {
 public:
  Schedule(uint64_t blocks, uint32_t ranks, std::span<const Reduction::Share> shares);

  // The largest that are held by one rank, in order, but for those without weight.
  [[nodiscard]] std::span<const Subtree> subtrees() const { return subtrees_; }
  [[nodiscard]] uint64_t rounds() const { return rounds_; }
  // Enough for any rank's round. It seldom depends on the shares, so it is seldom allocated again.
  [[nodiscard]] uint64_t scratch_blocks() const { return scratch_blocks_; }

  [[nodiscard]] Range Owned(uint32_t rank) const;
  // The part of those blocks that it sums in one round.
  [[nodiscard]] Range Owned(uint32_t rank, uint64_t round) const;

 private:
  uint64_t blocks_;
  uint32_t ranks_;
  std::vector<Subtree> subtrees_;
  uint64_t rounds_ = 1;
  uint64_t scratch_blocks_ = 0;
};

}  // namespace paceline::device
