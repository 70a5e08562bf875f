#include "core/model/agenda.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <initializer_list>
#include <limits>
#include <string>

#include "core/spec/limits.h"
#include "core/testing/models.h"
#include "proto/protocol.pb.h"

namespace paceline {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

pb::Stage LoopAfter(uint64_t step, uint64_t steps, uint64_t data_size = 10, uint64_t batch = 4) {
  pb::Stage stage;
  stage.set_step(step);
  stage.set_steps(steps);
  stage.set_data_size(data_size);
  stage.set_batch_size(batch);
  return stage;
}

pb::Stage CallAfter(uint64_t step, const std::string& result = "") {
  pb::Stage stage;
  stage.set_kind(pb::Stage::KIND_ONCE);
  stage.set_step(step);
  stage.set_result(result);
  return stage;
}

pb::Stage EndAfter(uint64_t step) {
  pb::Stage stage;
  stage.set_kind(pb::Stage::KIND_END);
  stage.set_step(step);
  return stage;
}

pb::Plan PlanWith(std::initializer_list<pb::Stage> stages) {
  pb::Plan plan;
  plan.mutable_spec()->set_micro_batches(2);
  plan.mutable_stages()->Add(stages.begin(), stages.end());
  return plan;
}

Agenda AgendaOf(const pb::Plan& plan) { return {plan.declaration(), plan.spec(), plan.stages()}; }

std::string ProblemWith(std::initializer_list<pb::Stage> stages) {
  return std::string(Validate(PlanWith(stages).stages()).message());
}

TEST(AgendaTest, EachStepTakesItsOwnLoopsData) {
  const Agenda agenda =
      AgendaOf(PlanWith({CallAfter(0), LoopAfter(0, 3), CallAfter(3), LoopAfter(3, 2, 7, 6)}));
  EXPECT_THAT(agenda.Samples(Step{1}, MicroBatch{1}), ElementsAre(2, 3));
  EXPECT_THAT(agenda.Samples(Step{3}, MicroBatch{0}), ElementsAre(8, 9));
  EXPECT_EQ(agenda.MicroBatches(Step{3}), 1);
  EXPECT_THAT(agenda.Samples(Step{4}, MicroBatch{1}), ElementsAre(3, 4, 5));
  EXPECT_EQ(agenda.BatchSize(Step{5}), 1);
}

TEST(AgendaTest, ALoopThatIsCutInMidEpochVisitsTheSameSamples) {
  pb::Stage whole = LoopAfter(0, 9);
  whole.set_shuffle(true);
  pb::Stage head = whole;
  head.set_steps(4);
  pb::Stage tail = LoopAfter(4, 5);
  tail.set_shuffle(true);
  tail.set_epoch(1);
  tail.set_batch(1);
  const Agenda one = AgendaOf(PlanWith({whole}));
  const Agenda two = AgendaOf(PlanWith({head, tail}));
  for (Step step{1}; step <= 9; step = Next(step)) {
    EXPECT_EQ(two.Samples(step, MicroBatch{}), one.Samples(step, MicroBatch{})) << step;
    EXPECT_EQ(two.Seed(step, MicroBatch{}), one.Seed(step, MicroBatch{})) << step;
  }
}

TEST(AgendaTest, AStepIsFinalOnlyOnceTheEndIsKnown) {
  EXPECT_EQ(LastStep(PlanWith({})), 0);
  EXPECT_FALSE(IsFinalStep(PlanWith({}), Step{}));
  EXPECT_EQ(LastStep(PlanWith({LoopAfter(0, 3), CallAfter(3)})), 3);
  EXPECT_FALSE(IsFinalStep(PlanWith({LoopAfter(0, 3), CallAfter(3)}), Step{3}));
  EXPECT_FALSE(IsFinalStep(PlanWith({LoopAfter(0, 3), EndAfter(3)}), Step{2}));
  EXPECT_TRUE(IsFinalStep(PlanWith({LoopAfter(0, 3), EndAfter(3)}), Step{3}));
  pb::Plan declared;
  *declared.mutable_declaration() = ModelOf({1});
  EXPECT_TRUE(IsFinalStep(declared, Step{100}));
}

TEST(StageTest, EachBeginsWhereTheLastEnded) {
  EXPECT_EQ(ProblemWith({CallAfter(0), LoopAfter(0, 3), LoopAfter(3, 1), EndAfter(4)}), "");
  EXPECT_THAT(ProblemWith({LoopAfter(1, 3)}), HasSubstr("cannot follow step 0"));
  EXPECT_THAT(ProblemWith({LoopAfter(0, 3), CallAfter(2)}), HasSubstr("cannot follow step 3"));
  EXPECT_THAT(ProblemWith({LoopAfter(0, 3), EndAfter(3), LoopAfter(3, 1)}),
              HasSubstr("cannot follow the job's end"));
  pb::Stage call = CallAfter(0);
  call.set_steps(1);
  EXPECT_NE(ProblemWith({call}), "");
  call = CallAfter(0);
  call.set_kind(static_cast<pb::Stage::Kind>(3));
  EXPECT_NE(ProblemWith({call}), "");
}

TEST(StageTest, ALoopWithoutABatchToStartAtIsRefused) {
  EXPECT_THAT(ProblemWith({LoopAfter(0, 0)}), HasSubstr("number of steps"));
  EXPECT_THAT(ProblemWith({LoopAfter(0, 1, 0)}), HasSubstr("data size"));
  EXPECT_THAT(ProblemWith({LoopAfter(0, 1, 10, 0)}), HasSubstr("batch size"));
  pb::Stage loop = LoopAfter(0, 1, 3);
  loop.set_drop_last(true);
  EXPECT_THAT(ProblemWith({loop}), HasSubstr("leaves no batch"));
  loop = LoopAfter(0, 1);
  for (const uint64_t batch : {uint64_t{3}, std::numeric_limits<uint64_t>::max()}) {
    loop.set_batch(batch);
    EXPECT_THAT(ProblemWith({loop}), HasSubstr("first batch"));
  }
}

TEST(StageTest, StepsStagesAndResultsAreLimitedInTotal) {
  EXPECT_EQ(ProblemWith({LoopAfter(0, kMaxSteps)}), "");
  EXPECT_THAT(ProblemWith({LoopAfter(0, kMaxSteps), LoopAfter(kMaxSteps, 1)}),
              HasSubstr("at most"));
  const pb::Stage half = CallAfter(0, std::string(kMaxRecordedBytes / 2, 'x'));
  EXPECT_EQ(ProblemWith({half, half}), "");
  EXPECT_THAT(ProblemWith({half, half, CallAfter(0, "x")}), HasSubstr("may total"));
  Stages calls;
  while (calls.size() < kMaxStages) *calls.Add() = CallAfter(0);
  EXPECT_TRUE(Validate(calls).ok());
  *calls.Add() = CallAfter(0);
  EXPECT_FALSE(Validate(calls).ok());
}

TEST(StageTest, ADescriptionTellsApartLoopsThatDifferInAnyField) {
  const pb::Stage loop = LoopAfter(0, 3);
  const auto* fields = pb::Stage::descriptor();
  for (const char* name : {"steps", "data_size", "batch_size", "epoch", "batch"}) {
    pb::Stage other = loop;
    pb::Stage::GetReflection()->SetUInt64(&other, fields->FindFieldByName(name), 99);
    EXPECT_NE(Describe(other), Describe(loop)) << name;
  }
  for (const char* name : {"shuffle", "drop_last"}) {
    pb::Stage other = loop;
    pb::Stage::GetReflection()->SetBool(&other, fields->FindFieldByName(name), true);
    EXPECT_NE(Describe(other), Describe(loop)) << name;
  }
  EXPECT_EQ(Describe(CallAfter(0, "result")), Describe(CallAfter(0)));
}

}  // namespace
}  // namespace paceline
