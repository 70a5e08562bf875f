#include "core/coordinator/departure.h"

#include <gtest/gtest.h>

namespace paceline {
namespace {

using enum Departure::Outcome;

class DepartureTest : public testing::Test {
 protected:
  // Looks once a second, until there is an outcome or the time is over.
  Departure::Outcome ReviewFor(int seconds) {
    Departure::Outcome outcome = departure_.Review(scene_, now_);
    for (; seconds > 0 && outcome == kPending; --seconds) {
      outcome = departure_.Review(scene_, now_ += std::chrono::seconds(1));
    }
    return outcome;
  }

  Time now_{};
  Departure departure_{Timeouts(), now_};
  Departure::Scene scene_{.committed = Step{30}, .checkpoint = Step{20}, .running = true};
};

TEST_F(DepartureTest, ACheckpointThatMovesIsAwaitedForHours) {
  scene_.moved = true;
  EXPECT_EQ(ReviewFor(10'000), kPending);
  scene_.satisfied = true;
  EXPECT_EQ(ReviewFor(0), kSaved);
}

TEST_F(DepartureTest, OneThatStandsStillIsGivenUp) {
  EXPECT_EQ(ReviewFor(29), kPending);
  EXPECT_EQ(ReviewFor(1), kGivenUp);
}

TEST_F(DepartureTest, TheCoordinatorsOwnPauseIsNoStall) {
  now_ += std::chrono::hours(1);
  EXPECT_EQ(ReviewFor(10), kPending);
}

TEST_F(DepartureTest, LostStateIsAnErrorOnlyIfItHadUnsavedSteps) {
  scene_.running = false;
  scene_.lost = true;
  EXPECT_EQ(ReviewFor(0), kGivenUp);
  scene_.committed = scene_.checkpoint;
  EXPECT_EQ(ReviewFor(0), kSaved);
}

TEST_F(DepartureTest, ANewCoordinatorFirstHearsFromTheMembers) {
  scene_ = {.committed = Step{20}, .checkpoint = Step{20}, .uninformed = true};
  EXPECT_EQ(ReviewFor(3), kPending);
}

}  // namespace
}  // namespace paceline
