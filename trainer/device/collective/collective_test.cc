#include "trainer/device/collective/collective.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <stdexcept>
#include <tuple>

#include "trainer/device/collective/testing/ranks.h"

namespace paceline::device {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class CollectiveTest : public testing::TestWithParam<std::tuple<Library, uint32_t>> {
 protected:
  void SetUp() override { SkipWithout(library_); }

  void Run(const std::function<void(Rank&)>& body) const {
    EXPECT_EQ(RunRanks(library_, ranks_, body).killed, 0);
  }

  // In one group, so they must have the same tensors.
  void Check(const std::vector<Example>& steps) const {
    Run([&](Rank& rank) {
      rank.Declare(steps[0].tensors);
      for (const Example& step : steps) rank.ReduceAndCheck(step);
    });
  }

  const Library library_ = std::get<0>(GetParam());
  const uint32_t ranks_ = std::get<1>(GetParam());
};

class AnyRanksTest : public CollectiveTest {};

TEST_P(AnyRanksTest, GivesTheBitsOfTheCpuKernels) {
  Random random(ranks_);
  std::vector<std::vector<Example>> models;
  for (const std::vector<Range>& tensors :
       {{}, {{0, 0}, {7, 7}}, {{5, 6}}, RandomTensors(random, 6), RandomTensors(random, 24)}) {
    std::vector<Example>& steps = models.emplace_back();
    for (const uint32_t micro_batches :
         {1U, ranks_, 7U, 2 + static_cast<uint32_t>(random() % 30)}) {
      steps.emplace_back(tensors, RandomShares(random, micro_batches, ranks_, tensors.size()),
                         random());
    }
  }
  Run([&](Rank& rank) {
    for (const std::vector<Example>& steps : models) {
      SCOPED_TRACE(std::to_string(steps[0].tensors.size()) + " tensors");
      rank.Declare(steps[0].tensors);
      for (const Example& step : steps) rank.ReduceAndCheck(step);
    }
    EXPECT_EQ(rank.watched.counts.connections, ranks_ == 1 ? 0 : models.size());
  });
}

TEST_P(CollectiveTest, TakesTheMostMicroBatches) {
  Random random(1);
  Check({Example({{1, 8}, {8, 30}}, RandomShares(random, 4096, ranks_, 2), 1)});
}

TEST_P(CollectiveTest, AStepWithoutWeightHasAMeanOfZeros) {
  Shares shares = DealtShares(5, ranks_, 2);
  for (Reduction::Share& share : shares) share.weight = 0;
  const Example weightless({{0, 20000}}, shares, 1);
  ASSERT_THAT(weightless.mean, testing::Each(0));
  Check({weightless});
}

TEST_P(CollectiveTest, ReportsAMeanThatIsNotFiniteAndGoesOn) {
  std::vector<Example> steps(4, Example({{0, 20000}}, DealtShares(5, ranks_, 2), 1));
  steps[0].gradients[0][19999] = NAN;
  steps[1].gradients[4][0] = -INFINITY;
  steps[2].gradients[3][9000] = std::numeric_limits<float>::max();  // Until it is weighted.
  for (Example& step : steps) {
    step.ComputeMean();
    ASSERT_EQ(step.finite, &step == &steps.back());
  }
  Check(steps);
}

TEST_P(CollectiveTest, TheTransportsOwnSumIsRightWithinRounding) {
  Random random(2);
  const std::vector<Range> tensors = RandomTensors(random, 16);
  for (const uint32_t micro_batches : {1, 11}) {
    Shares shares = RandomShares(random, micro_batches, ranks_, tensors.size());
    shares[0].weight = 2;
    const Example example(tensors, shares, 1);
    Example magnitudes = example;
    for (std::vector<float>& gradient : magnitudes.gradients) {
      for (float& value : gradient) value = std::abs(value);
    }
    magnitudes.ComputeMean();

    Run([&](Rank& rank) {
      rank.Declare(tensors);
      rank.reduction.unordered = true;
      const Answer answer = rank.Reduce(example);
      ASSERT_EQ(answer.reduced.trouble, "");
      for (const Range& tensor : tensors) {
        for (uint64_t i = tensor.begin; i < tensor.end; ++i) {
          ASSERT_NEAR(answer.mean[i], example.mean[i], 1e-6 * magnitudes.mean[i]) << i;
        }
      }
      EXPECT_EQ(rank.watched.counts.all_reduces > 0, ranks_ > 1);
      // Ranks whose means differed would expect different squares.
      Example same(tensors, {{.weight = 1}}, 1);
      same.gradients[0] = answer.mean;
      same.ComputeMean();
      rank.CheckSquares(answer.reduced, same.squares, /*finite=*/true);
    });
  }
}

TEST_P(CollectiveTest, ManyTermsTakeRoundsRatherThanMemory) {
  // Held in pairs, 64 micro-batches of 0.6 MiB would need 14 MiB at once among three ranks.
  const Example example({{3, 70000}, {90000, 170001}}, DealtShares(64, ranks_, 2), 1);
  Run([&](Rank& rank) {
    rank.Declare(example.tensors);
    rank.ReduceAndCheck(example);
    EXPECT_LT(rank.watched.counts.allocated_bytes, 5 << 20);
    EXPECT_EQ(rank.watched.counts.exchanges > 2, ranks_ > 1);
  });
}

TEST_P(CollectiveTest, SteadyStepsAllocateNothingAndSendEachFloatTwice) {
  // Two tensors with frozen blocks between them, which must not travel.
  const uint64_t floats = 4096 * 2 * ranks_;
  const std::vector<Range> tensors = {{0, floats / 2}, {floats, floats + floats / 2}};
  const Example first(tensors, DealtShares(ranks_, ranks_, 1), 1);
  const Example second(tensors, DealtShares(4 * ranks_, ranks_, 4), 2);
  Run([&](Rank& rank) {
    rank.Declare(tensors);
    rank.ReduceAndCheck(first);
    const WatchedDevice::Counts& counts = rank.watched.counts = {};
    rank.ReduceAndCheck(second);
    EXPECT_EQ(counts.allocations, 0);
    EXPECT_EQ(counts.connections, 0);
    EXPECT_LT(counts.copied_bytes, 4096);
    EXPECT_EQ(counts.sent_bytes, 2 * floats * sizeof(float) * (ranks_ - 1) / ranks_);
  });
}

std::string RanksName(const testing::TestParamInfo<CollectiveTest::ParamType>& info) {
  return std::to_string(std::get<1>(info.param)) + "Ranks";
}

using testing::Combine;
using testing::Values;
INSTANTIATE_TEST_SUITE_P(StandIn, AnyRanksTest,
                         Combine(Values(Library::kStandIn), testing::Range(1U, kMostRanks + 1)),
                         RanksName);
INSTANTIATE_TEST_SUITE_P(Gpu, AnyRanksTest,
                         Combine(Values(Library::kGpu), testing::Range(1U, kMostRanks + 1)),
                         RanksName);
INSTANTIATE_TEST_SUITE_P(StandIn, CollectiveTest,
                         Combine(Values(Library::kStandIn), Values(1, 2, 3)), RanksName);
INSTANTIATE_TEST_SUITE_P(Gpu, CollectiveTest, Combine(Values(Library::kGpu), Values(1, 2, 3)),
                         RanksName);

TEST(CollectiveInputTest, NamesWhatItLacksMemoryFor) {
  const Example example({{0, 20000}}, DealtShares(2, 2, 1), 1);
  const auto body = [&](Rank& rank) {
    rank.Declare(example.tensors);
    EXPECT_THAT([&] { rank.Reduce(example); },
                ThrowsMessage<std::runtime_error>(
                    HasSubstr("out of memory for the gradients that an all-reduce exchanges")));
    // Alone, it needs no scratch.
    rank.Meet();
    if (rank.reduction.rank > 0) return;
    rank.JoinGroup(0, 1);
    rank.ReduceAndCheck(Example(example.tensors, DealtShares(2, 1, 1), 1));
  };
  RunRanks(Library::kStandIn, 2, body, {{"PACELINE_STAND_IN_MEMORY", "1000000"}});
}

TEST(CollectiveInputTest, RefusesSharesThatNobodyHolds) {
  RunRanks(Library::kStandIn, 1, [](Rank& rank) {
    Collective collective(rank.watched, std::vector<Range>{{0, 4}});
    const auto refuses = [&](const Shares& shares, const char* message) {
      rank.reduction.shares = shares;
      const std::vector<const float*> gradients(shares.size());
      EXPECT_THAT([&] { collective.Reduce(rank.reduction, {gradients}, {}, rank.goes_on); },
                  ThrowsMessage<std::invalid_argument>(HasSubstr(message)));
    };
    refuses({{0, 0}, {0, 1}}, "micro-batch 1 from rank 0, which does not hold it");
    refuses({{1, 1}}, "micro-batch 0 from rank 1");
    refuses(Shares(4097), "too many micro-batches");
  });
}

}  // namespace
}  // namespace paceline::device
