// Reductions that start during the backward pass.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <tuple>
#include <vector>

#include "trainer/device/collective/collective.h"
#include "trainer/device/collective/testing/ranks.h"

namespace paceline::device {
namespace {

// A tensor of 4 MiB is one bucket.
constexpr uint64_t kTensorFloats = 1 << 20;
constexpr uint32_t kTensors = 6;

Example Layers(const Shares& shares, uint64_t seed, uint64_t floats = kTensorFloats) {
  std::vector<Range> tensors(kTensors);
  for (uint32_t i = 0; i < kTensors; ++i) tensors[i] = {i * floats, (i + 1) * floats};
  return {tensors, shares, seed};
}

// Takes this rank's weights from `shares`. Its gradients are those of the operands.
void StartEarly(Rank& rank, const Shares& shares, Collective& collective, const Operands& operands,
                Stream stream) {
  ASSERT_NE(collective.forecast(), nullptr);
  Reduction expected = *collective.forecast();
  uint32_t last = 0;
  for (uint32_t i = 0; i < shares.size(); ++i) {
    if (expected.shares[i].rank != expected.rank) continue;
    expected.shares[last = i].weight = shares[i].weight;
  }
  collective.StartEarly(expected, last, operands, stream, [&] { return !rank.board.fault; });
}

Rank::Backward AllAtOnce(Rank& rank, const Shares& shares) {
  return [&rank, shares](Collective& collective, const Operands& operands, Stream stream) {
    StartEarly(rank, shares, collective, operands, stream);
    collective.early()->Finish(stream);
  };
}

class EarlyTest : public testing::TestWithParam<std::tuple<Library, uint32_t>> {
 protected:
  void SetUp() override { SkipWithout(library_); }

  // After the two steps that make a forecast.
  Casualties Run(const Example& steady, const std::function<void(Rank&)>& body) const {
    return RunRanks(library_, ranks_,
                    [&](Rank& rank) {
                      rank.Declare(steady.tensors);
                      rank.ReduceAndCheck(steady);
                      rank.ReduceAndCheck(steady);
                      body(rank);
                    },
                    {{"PACELINE_STAND_IN_SILENT", "1"}});
  }

  const Library library_ = std::get<0>(GetParam());
  const uint32_t ranks_ = std::get<1>(GetParam());
};

TEST_P(EarlyTest, AllButTheLastBucketCrossBeforeTheBackwardPassEndsInWhateverOrder) {
  Shares shares = DealtShares(ranks_, ranks_, 1);
  const Example steady = Layers(shares, 1);
  for (Reduction::Share& share : shares) share.weight += 0.5F + static_cast<float>(share.rank);
  const Example next = Layers(shares, 2);
  const std::vector<uint32_t> order = {1, 4, 2, 0, 3, 5};
  Run(steady, [&](Rank& rank) {
    const WatchedDevice::Counts& counts = rank.watched.counts;
    const auto backward = [&](bool has_learnt) {
      return [&, has_learnt](Collective& collective, const Operands& operands, Stream stream) {
        rank.watched.counts = {};
        StartEarly(rank, shares, collective, operands, stream);
        for (uint32_t done = 0; done < kTensors; ++done) {
          // One exchange is of the weights.
          if (has_learnt && done > 0) {
            ASSERT_TRUE(Eventually([&] { return counts.exchanges >= 1 + 2 * done; }));
            EXPECT_EQ(counts.exchanges, 1 + 2 * done);
          }
          collective.early()->Add({&order[done], 1}, stream);
        }
      };
    };
    rank.ReduceAndCheck(next, backward(/*has_learnt=*/false));
    rank.ReduceAndCheck(next, backward(/*has_learnt=*/true));
    EXPECT_EQ(counts.exchanges, 1 + 2 * kTensors);
    EXPECT_EQ(counts.allocations, 0);
  });
}

TEST_P(EarlyTest, AWrongForecastChangesNoBit) {
  const Shares shares = DealtShares(2 * ranks_, ranks_, 2);
  const Example steady = Layers(shares, 1, 3000);
  std::vector<Shares> surprises(3, shares);
  surprises[0].back().weight *= 3;
  surprises[1].front().absent = {2};
  surprises[2].back().retracted = true;
  Run(steady, [&](Rank& rank) {
    for (const Shares& actual : surprises) {
      rank.watched.counts = {};
      rank.ReduceAndCheck(Layers(actual, 2, 3000), AllAtOnce(rank, shares));
      EXPECT_EQ(rank.watched.counts.exchanges, 5);
      rank.ReduceAndCheck(steady);
      rank.ReduceAndCheck(steady);
    }
  });
}

TEST_P(EarlyTest, IfOneRankIsDealtOtherwiseNoGradientIsSentInVain) {
  Shares shares = DealtShares(2 * ranks_, ranks_, 2);
  const Example steady = Layers(shares, 1, 3000);
  shares.back().rank = 0;
  const Example stolen = Layers(shares, 2, 3000);
  Run(steady, [&](Rank& rank) {
    const bool is_robbed = rank.reduction.rank == ranks_ - 1;
    rank.watched.counts = {};
    rank.ReduceAndCheck(stolen, is_robbed ? nullptr : AllAtOnce(rank, shares));
    EXPECT_LE(rank.watched.counts.exchanges, 4);
    rank.ReduceAndCheck(steady, [](Collective& collective, const Operands&, Stream) {
      EXPECT_EQ(collective.forecast(), nullptr);
    });
  });
}

// On a GPU, a program that waits for the whole device is then stuck until the abort.
TEST_P(EarlyTest, ALostRankIsGivenUpWhileTheTrainersOwnThreadIsStuck) {
  const Shares shares = DealtShares(ranks_, ranks_, 1);
  const Example steady = Layers(shares, 1, 3000);
  Example after = steady;
  after.shares.back().rank = 0;
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const Casualties casualties = Run(steady, [&](Rank& rank) {
      const uint32_t number = rank.reduction.rank;
      if (number == ranks_ - 1) {
        rank.Meet();
        rank.board.fault = true;
        raise(signal);
        return;
      }
      const Answer answer =
          rank.Reduce(steady, [&](Collective& collective, const Operands& operands, Stream stream) {
            rank.watched.counts = {};
            AllAtOnce(rank, shares)(collective, operands, stream);
            ASSERT_TRUE(Eventually([&] { return rank.watched.counts.exchanges == 1; }));
            rank.Meet();
            Finish(rank.watched, rank.watched.kernels_stream);
          });
      EXPECT_THAT(answer.reduced.trouble, testing::HasSubstr("while exchanging weights"));
      rank.JoinGroup(number, ranks_ - 1);
      rank.ReduceAndCheck(after);
    });
    EXPECT_EQ(casualties.killed + casualties.stopped, 1);
  }
}

std::string EarlyName(const testing::TestParamInfo<EarlyTest::ParamType>& info) {
  return std::to_string(std::get<1>(info.param)) + "Ranks";
}

INSTANTIATE_TEST_SUITE_P(StandIn, EarlyTest,
                         testing::Combine(testing::Values(Library::kStandIn),
                                          testing::Values(2, 3)),
                         EarlyName);
INSTANTIATE_TEST_SUITE_P(Gpu, EarlyTest,
                         testing::Combine(testing::Values(Library::kGpu), testing::Values(2, 4)),
                         EarlyName);

}  // namespace
}  // namespace paceline::device
