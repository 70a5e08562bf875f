// Reductions that start during the backward pass, and previews of their means.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <numeric>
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

// One rank's arrays for a preview, and what its stream has found in them.
class Previewer {
 public:
  Previewer(Rank& rank, const Example& example)
      : rank_(rank), shares_(example.shares), floats_(example.mean.size()) {
    const auto pinned = [&](size_t bytes) {
      void* memory = memories_.emplace_back(rank.watched.AllocatePinned(bytes, "a test")).get();
      return std::memset(memory, 0, bytes);
    };
    const auto array = [&](size_t bytes) {
      void* memory = memories_.emplace_back(rank.watched.Allocate(bytes, "a test")).get();
      twins_.push_back({memory, pinned(bytes), bytes});
      return memory;
    };
    arrays_ = {static_cast<float*>(array(shares_.size() * sizeof(float))),
               static_cast<double*>(array(kSquares * sizeof(double))),
               array(shares_.size() * sizeof(uint32_t)), sizeof(uint32_t)};
    mean_ = static_cast<float*>(pinned(floats_ * sizeof(float)));
  }

  // Each slot is to have its micro-batch's number, from 1.
  void Start(Collective& collective, Operands operands, Stream stream) {
    auto* slots = static_cast<uint32_t*>(twins_[2].pinned);
    for (uint32_t i = 0; i < shares_.size(); ++i) {
      slots[i] = shares_[i].rank == rank_.reduction.rank ? i + 1 : 0;
    }
    for (const Twin& twin : twins_)
      rank_.watched.Copy(twin.device, twin.pinned, twin.bytes, stream);
    operands.preview = arrays_;
    StartEarly(rank_, shares_, collective, operands, stream);
  }

  void Look(const Operands& operands, Stream stream) {
    rank_.watched.Copy(mean_, operands.mean, floats_ * sizeof(float), stream);
    for (const Twin& twin : twins_)
      rank_.watched.Copy(twin.pinned, twin.device, twin.bytes, stream);
  }

  void ExpectToHaveSeen(const Example& example) const {
    EXPECT_TRUE(HasMeanOf({.mean = {mean_, mean_ + floats_}}, example));
    const auto* squares = static_cast<const double*>(twins_[1].pinned);
    const double exact = example.squares.Value();
    EXPECT_NEAR(std::accumulate(squares, squares + kSquares, 0.0), exact, 1e-12 * exact);
    for (uint32_t i = 0; i < shares_.size(); ++i) {
      EXPECT_EQ(static_cast<const float*>(twins_[0].pinned)[i], shares_[i].weight);
      EXPECT_EQ(static_cast<const uint32_t*>(twins_[2].pinned)[i], i + 1);
    }
  }

 private:
  static constexpr size_t kSquares = kTensors * (1 + kTensorFloats / Blocks::kFloats);
  struct Twin {
    void* device;
    void* pinned;
    size_t bytes;
  };

  Rank& rank_;
  Shares shares_;
  size_t floats_;
  std::vector<Memory> memories_;
  std::vector<Twin> twins_;
  PreviewArrays arrays_;
  float* mean_;
};

constexpr auto kPatient = [] { return true; };

TEST_P(EarlyTest, APreviewIsQueuedBeforeThePeersHaveAGradientAndThenHasTheMean) {
  Shares shares = DealtShares(2 * ranks_ + 1, ranks_, 2);
  const Example steady = Layers(shares, 1);
  for (Reduction::Share& share : shares) share.weight += 0.5F + static_cast<float>(share.rank);
  const Example next = Layers(shares, 2);
  Run(steady, [&](Rank& rank) {
    Previewer previewer(rank, next);
    const bool is_first = rank.reduction.rank == 0;
    const Answer answer =
        rank.Reduce(next, [&](Collective& collective, const Operands& operands, Stream stream) {
          previewer.Start(collective, operands, stream);
          if (!is_first) rank.Meet();
          collective.early()->Finish(stream);
          EXPECT_TRUE(collective.Preview(stream, kPatient));
          previewer.Look(operands, stream);
          if (is_first) rank.Meet();
        });
    EXPECT_TRUE(answer.reduced.previewed);
    previewer.ExpectToHaveSeen(next);
    rank.CheckSquares(answer.reduced, next.squares, next.finite);
  });
}

TEST_P(EarlyTest, APreviewDoesNotCountIfTheMeanIsMadeAgain) {
  Shares shares = DealtShares(ranks_, ranks_, 1);
  const Example steady = Layers(shares, 1, 3000);
  shares.back().retracted = true;
  const Example retracted = Layers(shares, 2, 3000);
  Run(steady, [&](Rank& rank) {
    Previewer previewer(rank, steady);
    const Answer answer = rank.Reduce(
        retracted, [&](Collective& collective, const Operands& operands, Stream stream) {
          previewer.Start(collective, operands, stream);
          collective.early()->Finish(stream);
          EXPECT_TRUE(collective.Preview(stream, kPatient));
        });
    EXPECT_FALSE(answer.reduced.previewed);
    EXPECT_TRUE(HasMeanOf(answer, retracted));
  });
}

TEST_P(EarlyTest, ThereIsNoPreviewWithoutEveryRank) {
  const Example steady = Layers(DealtShares(ranks_, ranks_, 1), 1, 3000);
  for (const bool is_patient : {true, false}) {
    Run(steady, [&](Rank& rank) {
      Previewer previewer(rank, steady);
      rank.ReduceAndCheck(steady, [&](Collective& collective, const Operands& operands, Stream on) {
        if (rank.reduction.rank > 0) {
          previewer.Start(collective, operands, on);
          collective.early()->Finish(on);
          EXPECT_FALSE(collective.Preview(on, [&] { return is_patient; }));
        }
        if (!is_patient) rank.Meet();  // The first declines only after that.
      });
    });
  }
}

TEST_P(EarlyTest, AStreamThatWaitsForAPreviewIsFreedWhenARankIsLost) {
  const Example steady = Layers(DealtShares(ranks_, ranks_, 1), 1);
  Example after = steady;
  after.shares.back().rank = 0;
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const Casualties casualties = Run(steady, [&](Rank& rank) {
      const uint32_t number = rank.reduction.rank;
      Previewer previewer(rank, steady);
      const Answer answer =
          rank.Reduce(steady, [&](Collective& collective, const Operands& operands, Stream stream) {
            previewer.Start(collective, operands, stream);
            if (number == ranks_ - 1) {
              rank.Meet();
              rank.board.fault = true;
              raise(signal);
              return;
            }
            collective.early()->Finish(stream);
            EXPECT_TRUE(collective.Preview(stream, kPatient));
            rank.Meet();
            Finish(rank.watched, stream);
          });
      EXPECT_THAT(answer.reduced.trouble, testing::HasSubstr("the all-reduce failed"));
      if (number == ranks_ - 1) return;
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
