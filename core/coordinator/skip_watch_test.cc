#include "core/coordinator/skip_watch.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>
#include <string>
#include <string_view>

namespace paceline {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// A letter for each step: good (.), Gradient, Rescaling, Weightless, or Loss.
BadSteps BadStepsOf(std::string_view steps) {
  BadSteps bad;
  for (size_t i = 0; i < steps.size(); ++i) {
    const char letter = steps[i];
    pb::StepRecord record;
    record.set_step(i + 1);
    record.set_skipped(letter != '.' && letter != 'L');
    if (letter == 'G' || letter == 'R')
      record.set_grad_norm(std::numeric_limits<double>::infinity());
    record.set_rescaling(letter == 'R');
    record.set_nonfinite_loss(letter == 'L');
    bad.Add(record);
  }
  return bad;
}

pb::Plan PlanWithLimitOfFour(uint64_t steps) {
  pb::Plan plan;
  plan.mutable_spec()->set_max_skipped_steps(4);
  plan.mutable_declaration()->set_steps(steps);
  return plan;
}

std::string Midway(std::string_view steps, SkipWatch watch = SkipWatch(), Step revised = {}) {
  return std::string(
      watch.Judge(BadStepsOf(steps), Step{steps.size()}, PlanWithLimitOfFour(1000), revised)
          .message());
}

std::string AtTheEnd(std::string_view steps) {
  return std::string(
      SkipWatch()
          .Judge(BadStepsOf(steps), Step{steps.size()}, PlanWithLimitOfFour(steps.size()), Step{})
          .message());
}

TEST(SkipWatchTest, OnlyAStreakOfTheLimitFails) {
  EXPECT_EQ(Midway("GGG.GGG"), "");
  EXPECT_THAT(Midway("G.GGGG..."), HasSubstr("The first was step 3,"));
  EXPECT_THAT(Midway(".LGLG"), HasSubstr("step 2, where the loss"));
}

TEST(SkipWatchTest, WeightlessAndRescalingStepsNeitherCountInAStreakNorEndIt) {
  EXPECT_EQ(Midway("WWWWRRRRGGG"), "");
  EXPECT_THAT(Midway("WRGGWGG"), HasSubstr("The first was step 2,"));
}

TEST(SkipWatchTest, AStreakOfAnEarlierRunCountsFromTheNextStepUnlessTheJobWasRevised) {
  EXPECT_EQ(Midway("GGGG", SkipWatch(Step{4})), "");
  EXPECT_NE(Midway("GGGG.", SkipWatch(Step{4})), "");
  EXPECT_EQ(Midway("GGGGG", SkipWatch(Step{4}), /*revised=*/Step{4}), "");
}

TEST(SkipWatchTest, AJobMayEndWithHalfItsStepsBadButNoMore) {
  EXPECT_EQ(AtTheEnd(".G.W"), "");
  EXPECT_THAT(AtTheEnd(".G.WL"), HasSubstr("3 of the job's 5 steps"));
}

TEST(SkipWatchTest, OverflowsAreExcusedOnlyByAGoodStepAfterThem) {
  EXPECT_EQ(AtTheEnd("RRRRRR..R"), "");
  EXPECT_THAT(AtTheEnd("R.RRR"), HasSubstr("The first was step 3,"));
  EXPECT_THAT(AtTheEnd("RRRRRR.GG"), HasSubstr("The first was step 8,"));
}

TEST(SkipWatchTest, NewsCoversEveryStepInEverFewerLines) {
  using namespace std::chrono_literals;
  SkipWatch watch;
  const Time start{};
  EXPECT_THAT(watch.TakeNews(BadStepsOf(".G"), start),
              ElementsAre("skipped step 2: the gradient is not finite"));
  EXPECT_THAT(watch.TakeNews(BadStepsOf(".GG"), start + 999ms), IsEmpty());
  EXPECT_THAT(watch.TakeNews(BadStepsOf(".GG.GL"), start + 1s),
              ElementsAre(HasSubstr("skipped 2 steps from 3 to 5"), HasSubstr("in step 6")));
  EXPECT_THAT(watch.TakeNews(BadStepsOf(".GG.GLW"), start + 2s), IsEmpty());
  EXPECT_THAT(watch.TakeNews(BadStepsOf(".GG.GLW"), kNever), ElementsAre(HasSubstr("step 7")));
}

}  // namespace
}  // namespace paceline
