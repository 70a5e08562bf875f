#include "trainer/device/collective/schedule.h"

#include <algorithm>
#include <numeric>

namespace paceline::device {
namespace {

// With less than 4 MiB a round is all latency, and beyond 256 MiB it gets no faster.
constexpr uint64_t kFewestBlocks = 256;
constexpr uint64_t kMostBlocks = 16384;
constexpr uint64_t kFewestBlocksAPeer = 16;
// The last cannot start before the backward pass is over, so it should be a small part.
constexpr uint64_t kUsualBuckets = 16;

uint64_t DivideUp(uint64_t count, uint64_t by) { return (count + by - 1) / by; }

Range EvenPart(Range whole, uint64_t part, uint64_t parts) {
  return {whole.begin + whole.size() * part / parts,
          whole.begin + whole.size() * (part + 1) / parts};
}

std::vector<Subtree> SubtreesOf(std::span<const Reduction::Share> shares) {
  std::vector<Subtree> subtrees;
  for (uint64_t begin = 0, end = 0; begin < shares.size(); begin = end) {
    const uint32_t rank = shares[begin].rank;
    const auto is_held = [rank](const Reduction::Share& share) { return share.rank == rank; };
    end = begin + 1;
    for (uint64_t leaves = 2; begin % leaves == 0 && end < shares.size(); leaves *= 2) {
      const uint64_t wider = std::min<uint64_t>(begin + leaves, shares.size());
      if (!std::ranges::all_of(shares.subspan(end, wider - end), is_held)) break;
      end = wider;
    }
    if (std::ranges::any_of(shares.subspan(begin, end - begin),
                            [](const Reduction::Share& share) { return share.weight != 0; })) {
      subtrees.push_back({rank, {begin, end}});
    }
  }
  return subtrees;
}

// The most scratch that any rank needs for a round in which each sums one block: a block for each
// subtree that it is sent, and one for each sum that it sends.
uint64_t ScratchPerBlock(std::span<const Subtree> subtrees, uint32_t ranks) {
  std::vector<uint64_t> blocks(ranks, subtrees.size());
  for (const auto& [rank, micro_batches] : subtrees) {
    --blocks[rank];
    if (micro_batches.size() > 1) blocks[rank] += ranks - 1;
  }
  return std::ranges::max(blocks);
}

}  // namespace

// A lone rank has nothing to send, and so nothing to hide.
Buckets::Buckets(uint64_t blocks, uint32_t ranks)
    : blocks_(blocks),
      blocks_each_(ranks == 1 ? std::max<uint64_t>(blocks, 1)
                              : std::clamp(std::max(DivideUp(blocks, kUsualBuckets),
                                                    ranks * kFewestBlocksAPeer),
                                           kFewestBlocks, kMostBlocks)) {}

uint32_t Buckets::count() const { return DivideUp(blocks_, blocks_each_); }

Range Buckets::BlocksOf(uint32_t bucket) const { return EvenPart({0, blocks_}, bucket, count()); }

std::vector<uint32_t> Buckets::Backwards() const {
  std::vector<uint32_t> order(count());
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

Schedule::Schedule(const Buckets& buckets, std::span<const uint32_t> order, uint32_t ranks,
                   std::span<const Reduction::Share> shares)
    : ranks_(ranks), subtrees_(SubtreesOf(shares)) {
  const uint64_t per_block = ScratchPerBlock(subtrees_, ranks);
  // Twice a bucket is enough for one subtree a rank.
  if (per_block > 0 && !order.empty()) {
    const uint64_t largest = buckets.BlocksOf(buckets.count() - 1).size();
    scratch_blocks_ = std::max(std::clamp(2 * largest, kFewestBlocks, kMostBlocks), per_block);
  }
  for (const uint32_t bucket : order) {
    const Range blocks = buckets.BlocksOf(bucket);
    const uint64_t count =
        per_block == 0 ? 1 : DivideUp(DivideUp(blocks.size(), ranks), scratch_blocks_ / per_block);
    for (uint64_t i = 0; i < count; ++i) rounds_.push_back({bucket, EvenPart(blocks, i, count)});
  }
}

Range Schedule::Owned(uint32_t rank, const Round& round) const {
  return EvenPart(round.blocks, rank, ranks_);
}

}  // namespace paceline::device
