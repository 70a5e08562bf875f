#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <csignal>
#include <stdexcept>
#include <tuple>

#include "trainer/device/collective/testing/ranks.h"

namespace paceline::device {
namespace {

using testing::HasSubstr;

constexpr Duration kShortTimeout = std::chrono::milliseconds(150);

enum class Phase { kBeforeConnecting, kConnecting, kBetweenSteps, kScatter, kSum, kGather };
enum class Links { kReporting, kSilent };

// Whether that phase has just been set going. With one micro-batch a rank, there is only one sum.
bool HasBegun(Phase phase, const WatchedDevice::Counts& counts) {
  return (phase == Phase::kConnecting && counts.connections == 1) ||
         (phase == Phase::kScatter && counts.exchanges == 1) ||
         (phase == Phase::kSum && counts.sums == 1) ||
         (phase == Phase::kGather && counts.exchanges == 2);
}

Example OnePerRank(uint32_t ranks, uint64_t seed) {
  return {{{1, 30000}, {30000, 50001}}, DealtShares(ranks, ranks, 1), seed};
}

class LostRankTest : public testing::TestWithParam<std::tuple<Library, Phase, int, Links>> {
 protected:
  void SetUp() override { SkipWithout(library_); }

  void Fall(Rank& rank, const Example& example) const {
    const auto fall = [&] {
      rank.board.fault = true;
      raise(signal_);
    };
    rank.watched.counts = {};
    rank.watched.on_progress = [&] {
      if (rank.board.fault || !HasBegun(phase_, rank.watched.counts)) return;
      // The sum is launched while the scatter is still under way.
      if (phase_ == Phase::kSum) Finish(rank.watched, rank.watched.kernels_stream);
      fall();
    };
    if (phase_ == Phase::kBeforeConnecting || phase_ == Phase::kBetweenSteps) fall();
    rank.goes_on = [&] { return !rank.board.fault; };
    // If it was only stopped, it wakes here to find the others gone.
    const Answer answer = rank.Reduce(example);
    EXPECT_TRUE(!answer.reduced.trouble.empty() || HasMeanOf(answer, example));
  }

  // It is left just one way to learn of the loss.
  void Survive(Rank& rank, const Example& example) const {
    if (signal_ == SIGKILL && links_ == Links::kReporting && phase_ >= Phase::kBetweenSteps) {
      rank.reduction.timeout = 2 * kAges;
    } else if (phase_ <= Phase::kBetweenSteps) {
      rank.reduction.timeout = kShortTimeout;
    } else {
      // A timeout might come first, and keep the victim from ever getting that far.
      rank.goes_on = [&] { return !rank.board.fault; };
    }
    const Answer answer = rank.Reduce(example);
    const std::string& trouble = answer.reduced.trouble;
    if (phase_ == Phase::kGather && trouble.empty()) {
      EXPECT_TRUE(HasMeanOf(answer, example));
      return;
    }
    EXPECT_THAT(trouble, HasSubstr(phase_ == Phase::kBeforeConnecting ? "failed while connecting"
                                   : phase_ == Phase::kBetweenSteps   ? "failed in the scatter"
                                                                      : "the all-reduce failed"));
    rank.watched.counts = {};
    EXPECT_EQ(rank.Reduce(example).reduced.trouble, trouble);
    EXPECT_EQ(rank.watched.counts.connections + rank.watched.counts.copied_bytes, 0);
  }

  const Library library_ = std::get<0>(GetParam());
  const Phase phase_ = std::get<1>(GetParam());
  const int signal_ = std::get<2>(GetParam());
  const Links links_ = std::get<3>(GetParam());
  const uint32_t ranks_ = 4;
};

TEST_P(LostRankTest, SurvivorsGetNoWrongMeanAndGoOnInANewGroup) {
  const Example before = OnePerRank(ranks_, 1);
  const Example during = OnePerRank(ranks_, 2);
  Example after = during;
  after.shares.back().rank = 0;
  // The first makes the address, so its loss is unlike any other's.
  for (const uint32_t victim : {0U, ranks_ - 1}) {
    SCOPED_TRACE("without rank " + std::to_string(victim));
    const auto body = [&](Rank& rank) {
      const uint32_t number = rank.reduction.rank;
      rank.Declare(before.tensors);
      if (phase_ >= Phase::kBetweenSteps) rank.ReduceAndCheck(before);
      if (number == victim) return Fall(rank, during);
      Survive(rank, during);
      rank.goes_on = [] { return true; };
      rank.JoinGroup(number < victim ? number : number - 1, ranks_ - 1);
      rank.ReduceAndCheck(after);
    };
    const Casualties casualties =
        RunRanks(library_, ranks_, body,
                 {{"PACELINE_STAND_IN_SILENT", links_ == Links::kSilent ? "1" : "0"}});
    EXPECT_EQ(casualties.killed, signal_ == SIGKILL ? 1 : 0);
    EXPECT_EQ(casualties.stopped, signal_ == SIGSTOP ? 1 : 0);
  }
}

std::string LossName(const testing::TestParamInfo<LostRankTest::ParamType>& info) {
  constexpr std::array kPhases = {"BeforeConnecting", "WhileConnecting", "BetweenSteps",
                                  "InScatter",        "InSum",           "InGather"};
  const auto [library, phase, signal, links] = info.param;
  return std::string(signal == SIGKILL ? "Killed" : "Stopped") + kPhases[static_cast<int>(phase)] +
         (links == Links::kSilent ? "Unreported" : "");
}

auto Losses(Library library, const std::vector<Links>& links) {
  return testing::Combine(
      testing::Values(library),
      testing::Values(Phase::kBeforeConnecting, Phase::kConnecting, Phase::kBetweenSteps,
                      Phase::kScatter, Phase::kSum, Phase::kGather),
      testing::Values(SIGKILL, SIGSTOP), testing::ValuesIn(links));
}

INSTANTIATE_TEST_SUITE_P(StandIn, LostRankTest,
                         Losses(Library::kStandIn, {Links::kReporting, Links::kSilent}), LossName);
// NCCL promises no report.
INSTANTIATE_TEST_SUITE_P(Gpu, LostRankTest, Losses(Library::kGpu, {Links::kSilent}), LossName);

// Rank 1 is alive, but never comes to the step.
class AbsentRankTest : public testing::TestWithParam<Library> {
 protected:
  void SetUp() override { SkipWithout(GetParam()); }

  void Run(const std::function<void(Rank&)>& alone) const {
    const Casualties casualties = RunRanks(GetParam(), 2, [&](Rank& rank) {
      rank.Declare(example_.tensors);
      rank.ReduceAndCheck(example_);
      if (rank.reduction.rank == 0) alone(rank);
      rank.goes_on = [] { return true; };
      rank.JoinGroup(1 - rank.reduction.rank, 2);
      rank.ReduceAndCheck(example_);
    });
    EXPECT_EQ(casualties.killed, 0);
  }

  const Example example_ = OnePerRank(2, 1);
};

TEST_P(AbsentRankTest, TheCallerCanCallItOff) {
  for (const bool unordered : {false, true}) {
    Run([&](Rank& rank) {
      int questions = 0;
      rank.watched.counts = {};
      rank.goes_on = [&] {
        return rank.watched.counts.exchanges + rank.watched.counts.all_reduces == 0 ||
               ++questions < 20;
      };
      rank.reduction.unordered = unordered;
      EXPECT_THAT(rank.Reduce(example_).reduced.trouble, HasSubstr("sum: it was called off"));
      EXPECT_EQ(questions, 20);
    });
  }
}

TEST_P(AbsentRankTest, WhatTheCallerThrowsComesBackAfterTheAbort) {
  Run([&](Rank& rank) {
    rank.goes_on = [&] {
      if (rank.watched.counts.exchanges > 2) throw std::range_error("the worker is gone");
      return true;
    };
    EXPECT_THROW(rank.Reduce(example_), std::range_error);
    EXPECT_THAT(rank.Reduce(example_).reduced.trouble, HasSubstr("the worker is gone"));
  });
}

TEST_P(AbsentRankTest, TheTimeoutNamesItsSetting) {
  Run([&](Rank& rank) {
    rank.reduction.timeout = kShortTimeout;
    EXPECT_THAT(rank.Reduce(example_).reduced.trouble,
                testing::ContainsRegex("timed out after 0.15 s.*gpu.timeoutSeconds"));
  });
}

INSTANTIATE_TEST_SUITE_P(StandIn, AbsentRankTest, testing::Values(Library::kStandIn));
INSTANTIATE_TEST_SUITE_P(Gpu, AbsentRankTest, testing::Values(Library::kGpu));

}  // namespace
}  // namespace paceline::device
