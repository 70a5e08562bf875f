// Who sums what, and when. It is the same in every rank, and touches no device.
//
// The blocks are cut into *buckets*, each of which can go as soon as the backward pass is through
// with it. A bucket takes one *round*, or as many as keep the scratch memory small, and each rank
// *owns* an even run of a round's blocks. In the *scatter*, it is sent that part of all others'
// gradients, and sums them in the tree of kernels/mean.h. In the *gather*, it sends that part of
// the mean to all. A rank that holds a whole subtree of micro-batches sends only their sum, which
// changes no bit.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/types.h"
#include "trainer/device/collective/reduction.h"

namespace paceline::device {

struct Subtree {
  uint32_t rank = 0;
  Range micro_batches;

  bool operator==(const Subtree&) const = default;
};

class Buckets {
 public:
  Buckets(uint64_t blocks, uint32_t ranks);

  [[nodiscard]] uint32_t count() const;
  [[nodiscard]] Range BlocksOf(uint32_t bucket) const;
  // From the last to the first, which is about how a backward pass finishes them.
  [[nodiscard]] std::vector<uint32_t> Backwards() const;

 private:
  uint64_t blocks_;
  uint64_t blocks_each_;
};

class Schedule {
 public:
  struct Round {
    uint32_t bucket = 0;
    Range blocks;
  };

  // `order` has each bucket once.
  Schedule(const Buckets& buckets, std::span<const uint32_t> order, uint32_t ranks,
           std::span<const Reduction::Share> shares);

  // The largest that are held by one rank, in order, but for those without weight.
  [[nodiscard]] std::span<const Subtree> subtrees() const { return subtrees_; }
  [[nodiscard]] std::span<const Round> rounds() const { return rounds_; }
  // Enough for any rank's round. It seldom depends on the shares, so it is seldom allocated again.
  [[nodiscard]] uint64_t scratch_blocks() const { return scratch_blocks_; }

  [[nodiscard]] Range Owned(uint32_t rank, const Round& round) const;

 private:
  uint32_t ranks_;
  std::vector<Subtree> subtrees_;
  std::vector<Round> rounds_;
  uint64_t scratch_blocks_ = 0;
};

}  // namespace paceline::device
