#include "trainer/device/collective/schedule.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "trainer/device/collective/blocks.h"
#include "trainer/device/collective/testing/example.h"

namespace paceline::device {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

TEST(BlocksTest, CutsTensorsAtBlocksAndSkipsBlocksWithoutAny) {
  const Blocks blocks(std::vector<Range>{{20000, 20001}, {4000, 8192}, {9, 9}, {10, 20}});
  EXPECT_THAT(std::vector(blocks.segments().begin(), blocks.segments().end()),
              ElementsAre(FieldsAre(10, 10, 3), FieldsAre(4000, 96, 1), FieldsAre(4096, 4096, 1),
                          FieldsAre(20000, 1, 0)));
  ASSERT_EQ(blocks.count(), 3);
  EXPECT_THAT(blocks.StretchesOf({0, 3}),
              ElementsAre(FieldsAre(Range{0, 3}, Range{10, 8192}, Range{0, 8192}),
                          FieldsAre(Range{3, 4}, Range{20000, 20001}, Range{16384, 20480})));
  EXPECT_THAT(blocks.StretchesOf({1, 2}),
              ElementsAre(FieldsAre(Range{2, 3}, Range{4096, 8192}, Range{4096, 8192})));
  EXPECT_THAT(blocks.StretchesOf({2, 2}), ElementsAre());
}

TEST(BlocksTest, RefusesTensorsThatOverlap) {
  EXPECT_THROW(Blocks(std::vector<Range>{{0, 5000}, {4999, 5001}}), std::invalid_argument);
}

Schedule ScheduleOf(uint64_t blocks, uint32_t ranks, const Shares& shares) {
  const Buckets buckets(blocks, ranks);
  return {buckets, buckets.Backwards(), ranks, shares};
}

// From the root down, where the schedule goes from the leaves up.
void FindSubtrees(const Shares& shares, uint64_t begin, uint64_t leaves,
                  std::vector<Subtree>& out) {
  if (begin >= shares.size()) return;
  const Range range{begin, std::min<uint64_t>(begin + leaves, shares.size())};
  float weight = 0;
  for (uint64_t i = range.begin; i < range.end; ++i) {
    weight += shares[i].weight;
    if (shares[i].rank == shares[begin].rank) continue;
    FindSubtrees(shares, begin, leaves / 2, out);
    FindSubtrees(shares, begin + leaves / 2, leaves / 2, out);
    return;
  }
  if (weight > 0) out.push_back({shares[begin].rank, range});
}

TEST(ScheduleTest, FindsTheLargestSubtreesThatOneRankHolds) {
  Random random(1);
  for (int trial = 0; trial < 1000; ++trial) {
    const uint32_t ranks = 1 + random() % 4;
    const Shares shares = RandomShares(random, 1 + random() % 40, ranks, 0);
    std::vector<Subtree> expected;
    FindSubtrees(shares, 0, std::bit_ceil(shares.size()), expected);
    ASSERT_TRUE(std::ranges::equal(ScheduleOf(10, ranks, shares).subtrees(), expected)) << trial;
  }
}

TEST(ScheduleTest, RoundsCoverEachBlockOnceWithinTheScratch) {
  Random random(2);
  for (int trial = 0; trial < 300; ++trial) {
    SCOPED_TRACE(trial);
    const uint64_t blocks = random() % (uint64_t{1} << random() % 17);
    const uint32_t ranks = 1 + random() % 8;
    const Schedule schedule =
        ScheduleOf(blocks, ranks, RandomShares(random, 1 + random() % 64, ranks, 0));
    EXPECT_LE(schedule.scratch_blocks(), std::clamp<uint64_t>(blocks / 8 + 2, 512, 16384));

    std::vector<int> visits(blocks);
    for (const Schedule::Round& round : schedule.rounds()) {
      ASSERT_TRUE(Buckets(blocks, ranks).BlocksOf(round.bucket).Contains(round.blocks));
      for (uint32_t rank = 0; rank < ranks; ++rank) {
        const Range own = schedule.Owned(rank, round);
        ASSERT_LE(own.size() - round.blocks.size() / ranks, 1);
        for (uint64_t block = own.begin; block < own.end; ++block) ++visits[block];
        const uint64_t others = round.blocks.size() - own.size();
        uint64_t scratch = 0;
        for (const auto& [holder, micro_batches] : schedule.subtrees()) {
          scratch += holder != rank ? own.size() : micro_batches.size() > 1 ? others : 0;
        }
        ASSERT_LE(scratch, schedule.scratch_blocks());
      }
    }
    EXPECT_EQ(std::ranges::count(visits, 1), blocks);
  }
}

TEST(ScheduleTest, ALoneRankNeedsNoScratchAndASubtreeEachNeedsOneRoundABucket) {
  EXPECT_EQ(ScheduleOf(9000, 1, DealtShares(64, 1, 1)).scratch_blocks(), 0);
  EXPECT_EQ(ScheduleOf(9000, 1, DealtShares(64, 1, 1)).rounds().size(), 1);
  EXPECT_EQ(ScheduleOf(9000, 8, DealtShares(32, 8, 4)).rounds().size(), 16);
}

}  // namespace
}  // namespace paceline::device
