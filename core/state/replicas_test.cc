#include "core/state/replicas.h"

#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "core/testing/heap.h"

namespace paceline {
namespace {

// Two replicas that have loaded the job's state, and have had a step's mean.
class ReplicasTest : public testing::Test {
 protected:
  ReplicasTest() {
    for (const size_t trainer : {kFirst, kSecond}) {
      site_.Watch(trainer, LinkId{trainer + 1});
      Do(trainer, pb::Task::KIND_LOAD);
    }
    Apply();
  }

  static pb::Plan Plan() {
    pb::Plan plan;
    plan.mutable_spec()->mutable_workers()->set_trainers(2);
    return plan;
  }

  void Apply() {
    pb::Task task;
    task.set_kind(pb::Task::KIND_APPLY);
    site_.Apply(task);
  }

  // Returns the task's payload.
  std::string Do(size_t trainer, pb::Task::Kind kind, std::string_view saved = "") {
    const OptimizerTask task = site_.TakeTask(trainer).value_or(OptimizerTask());
    EXPECT_EQ(task.task.kind(), kind);
    site_.OnTaskDone(trainer, HeapCopy(saved));
    return std::string(task.payload.text());
  }

  void FinishOuterBody(size_t trainer, Replicas::Whereabouts at) {
    Do(trainer, pb::Task::KIND_APPLY);
    site_.Observe(trainer, at);
  }

  static constexpr size_t kFirst = 0;
  static constexpr size_t kSecond = 1;
  static constexpr Replicas::Whereabouts kAtNextPass{.in_loop = true};
  static constexpr Replicas::Whereabouts kAtNextStep{.between_steps = true, .in_loop = true};
  Heap env_;
  Replicas site_{env_, Plan(), Slice(), HeapCopy("first")};
};

TEST_F(ReplicasTest, TheNextStepWaitsForEveryOuterBody) {
  FinishOuterBody(kFirst, kAtNextStep);
  EXPECT_EQ(site_.position(), pb::POSITION_UNKNOWN);
  EXPECT_FALSE(site_.MayPrepare());
  FinishOuterBody(kSecond, kAtNextStep);
  EXPECT_EQ(site_.position(), pb::POSITION_BETWEEN_STEPS);
  EXPECT_TRUE(site_.MayPrepare());
}

TEST_F(ReplicasTest, ANewcomerWaitsForTheEndOfTheProgramsStepAndThenHoldsTheJob) {
  site_.Watch(kSecond, LinkId{9});
  FinishOuterBody(kFirst, kAtNextPass);
  EXPECT_FALSE(site_.TakeTask(kFirst));
  EXPECT_FALSE(site_.TakeTask(kSecond));
  EXPECT_TRUE(site_.MayPrepare());

  Apply();
  FinishOuterBody(kFirst, kAtNextStep);
  Do(kFirst, pb::Task::KIND_SAVE, "later");
  EXPECT_FALSE(site_.MayPrepare());
  EXPECT_EQ(Do(kSecond, pb::Task::KIND_LOAD), "later");
  site_.Observe(kSecond, kAtNextStep);
  EXPECT_TRUE(site_.MayPrepare());
}

TEST_F(ReplicasTest, TheStateIsLostWithTheLastReplicaUnlessItWasSaved) {
  site_.Watch(kSecond, LinkId::kNone);
  EXPECT_FALSE(site_.IsLost());
  FinishOuterBody(kFirst, kAtNextStep);
  EXPECT_FALSE(site_.State());
  Do(kFirst, pb::Task::KIND_SAVE, "later");
  site_.Watch(kFirst, LinkId::kNone);
  EXPECT_FALSE(site_.IsLost());
  Apply();
  EXPECT_TRUE(site_.IsLost());
}

TEST_F(ReplicasTest, AtALoopsEndEachIsCheckedOnceAndOneSaves) {
  for (const size_t trainer : {kFirst, kSecond}) {
    FinishOuterBody(trainer, {.between_steps = true, .at_loop_end = true});
    Do(trainer, pb::Task::KIND_CHECKSUM);
  }
  Do(kSecond, pb::Task::KIND_SAVE, "last");
  EXPECT_EQ(site_.position(), pb::POSITION_SAVED);
  EXPECT_FALSE(site_.TakeTask(kFirst));
  EXPECT_FALSE(site_.TakeTask(kSecond));
}

}  // namespace
}  // namespace paceline
