// One fault at a time, at a chosen step, with what it may cost. Every invariant of a seeded run
// holds here too, so each job must also end with the weights of the plain loop.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <ostream>
#include <string>
#include <vector>

#include "proto/status.pb.h"
#include "sim/rig.h"

namespace paceline::sim {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr uint64_t kLastStep = 200;
constexpr uint64_t kFaultStep = 30;
constexpr uint64_t kCheckpointSteps = 20;

// Three workers, run up to kFaultStep.
class Scenario final : public Observer {
 public:
  explicit Scenario(Job::Plain plain) : job_(WithDefaults(plain)) {
    rig_.world.Observe(*this);
    RunTo(kFaultStep);
  }

  void RunTo(uint64_t step) {
    EXPECT_TRUE(rig_.RunUntil([&] { return rig_.rollback_checker.committed() >= step; }));
  }
  void RunFor(Duration time) {
    const Time end = now() + time;
    EXPECT_TRUE(rig_.RunUntil([&] { return now() >= end; }));
  }
  void Finish() {
    EXPECT_EQ(rig_.Run().violation, "");
    EXPECT_EQ(rig_.cluster.outcome(), kExitSucceeded);
  }

  Process& Find(pb::Role role, uint32_t index) {
    const std::vector<Process*> living = rig_.cluster.Living();
    return **std::ranges::find_if(living, [&](const Process* process) {
      return process->role() == role && process->identity().index == index;
    });
  }
  Process& Worker(uint32_t index) { return Find(pb::ROLE_WORKER, index); }
  Process& Server(uint32_t index) { return Find(pb::ROLE_PS, index); }
  // Of the open group, by rank.
  Process& Member(int rank) { return Worker(group_.members(rank).index()); }
  std::string Awaited() {
    pb::Status status;
    rig_.cluster.coordinator()->node().Describe(status);
    return status.waiting();
  }

  Rig& rig() { return rig_; }
  [[nodiscard]] Time now() const { return rig_.world.now(); }
  [[nodiscard]] const pb::WorkerGroup& group() const { return group_; }
  // The step from which each generation has started.
  [[nodiscard]] const std::vector<uint64_t>& origins() const { return origins_; }

 private:
  static Job::Plain WithDefaults(Job::Plain plain) {
    plain.workers = 3;
    plain.steps = kLastStep;
    plain.checkpoint_steps = kCheckpointSteps;
    return plain;
  }

  void OnSend(Process& /*from*/, const pb::Message& message, const Slice& /*payload*/) override {
    const pb::Plan& plan = message.plan();
    if (plan.group().open()) group_ = plan.group();
    if (plan.has_origin() && message.generation() > origins_.size()) {
      origins_.push_back(plan.origin().step());
    }
  }

  Job job_;
  Rig rig_{job_, /*key=*/1, /*chance_of_calm=*/0, /*tracer=*/{}};
  pb::WorkerGroup group_;
  std::vector<uint64_t> origins_;
};

struct Kind {
  std::string name;
  Job::Plain job;
};
std::ostream& operator<<(std::ostream& out, const Kind& kind) { return out << kind.name; }

class GroupTest : public testing::TestWithParam<Kind> {
 protected:
  Scenario run_{GetParam().job};
};

INSTANTIATE_TEST_SUITE_P(
    , GroupTest,
    testing::Values(
        Kind{"AllReduce", {.strategy = pb::STRATEGY_ALLREDUCE}},
        Kind{"Hybrid", {.strategy = pb::STRATEGY_HYBRID}},
        Kind{"Grid",
             {.strategy = pb::STRATEGY_ALLREDUCE,
              .grid_rules = {.most_peers = 1, .fewest_bytes = 1}}},
        Kind{"OwnOptimizer", {.strategy = pb::STRATEGY_ALLREDUCE, .own_optimizer = true}},
        Kind{"OnDevices",
             {.strategy = pb::STRATEGY_ALLREDUCE, .own_optimizer = true, .resident = true}}),
    testing::PrintToStringParamName());

TEST_P(GroupTest, SurvivorsGoOnWithoutTheFirstMemberAndItsReplacementCopiesTheirState) {
  run_.Member(0).Kill();
  ASSERT_TRUE(run_.rig().RunUntil([&] { return run_.group().members_size() == 2; }));
  EXPECT_EQ(run_.group().donors(), 2);
  // The leader may have died before its last decision reached anybody else.
  EXPECT_GE(run_.group().decision().step(), kFaultStep - 1);
  ASSERT_TRUE(run_.rig().RunUntil([&] { return run_.group().members_size() == 3; }));
  EXPECT_EQ(run_.group().donors(), 2);
  run_.Finish();
  EXPECT_THAT(run_.origins(), ElementsAre(0));
}

TEST_P(GroupTest, AFrozenMemberIsLeftOutAndComesBackAsANewcomer) {
  const Time thaw = run_.now() + 10s;
  run_.Member(1).FreezeUntil(thaw);
  run_.RunTo(kFaultStep + 5);
  EXPECT_LT(run_.now(), thaw);
  ASSERT_TRUE(run_.rig().RunUntil([&] { return run_.group().members_size() == 3; }));
  EXPECT_EQ(run_.group().donors(), 2);
  run_.Finish();
  EXPECT_THAT(run_.origins(), ElementsAre(0));
}

TEST_P(GroupTest, AFrozenLeaderIsLeftOutLongBeforeItMissesAHeartbeat) {
  const Time frozen = run_.now();
  run_.Member(0).FreezeUntil(frozen + 10s);
  ASSERT_TRUE(run_.rig().RunUntil([&] { return run_.group().members_size() == 2; }));
  // A step takes 200 ms and is late after 325, and the probe takes 150 more.
  EXPECT_LT(run_.now() - frozen, 600ms);
  run_.Finish();
}

TEST_P(GroupTest, AMemberThatFreezesWhileTheGroupChangesIsLeftOutAsSoon) {
  const uint64_t group = run_.group().number();
  run_.Member(2).Kill();
  ASSERT_TRUE(run_.rig().RunUntil([&] { return run_.group().number() > group; }));
  const Time frozen = run_.now();
  const uint64_t victim = run_.group().members(1).instance();
  run_.Member(1).FreezeUntil(frozen + 10s);
  ASSERT_TRUE(run_.rig().RunUntil([&] {
    return std::ranges::count(run_.group().members(), victim, &pb::WorkerGroup::Member::instance) ==
           0;
  }));
  EXPECT_LT(run_.now() - frozen, 600ms);
  run_.Finish();
}

TEST_P(GroupTest, AMemberWhoseLoopIsHeldUpStaysInTheGroup) {
  const uint64_t group = run_.group().number();
  run_.Member(2).HoldLoopUntil(run_.now() + 1500ms);
  run_.RunTo(kFaultStep + 10);
  EXPECT_EQ(run_.group().number(), group);
}

TEST_P(GroupTest, AMemberThatPausesOftenIsLeftOutOnlyOnce) {
  const uint32_t index = run_.group().members(2).index();
  std::vector<bool> was_left_out;
  for (int pause = 0; pause < 3; ++pause) {
    const uint64_t group = run_.group().number();
    run_.Worker(index).FreezeUntil(run_.now() + 900ms);
    run_.RunFor(4s);
    was_left_out.push_back(run_.group().number() != group);
  }
  EXPECT_THAT(was_left_out, ElementsAre(true, false, false));
}

TEST_P(GroupTest, WaitingForOneThatPausesEarnsAnotherNoTime) {
  const uint32_t index = run_.group().members(2).index();
  for (int pause = 0; pause < 2; ++pause) {
    run_.Worker(index).FreezeUntil(run_.now() + 900ms);
    run_.RunFor(4s);
  }
  const Time frozen = run_.now();
  run_.Member(1).FreezeUntil(frozen + 10s);
  ASSERT_TRUE(run_.rig().RunUntil([&] { return run_.group().members_size() == 2; }));
  EXPECT_LT(run_.now() - frozen, 600ms);
}

TEST_P(GroupTest, TheLastHolderIsWaitedForThoughItIsSilent) {
  run_.Member(0).FreezeUntil(run_.now() + 12s);
  run_.Member(1).Kill();
  run_.Member(2).Kill();
  run_.RunFor(10s);
  EXPECT_THAT(run_.Awaited(), HasSubstr("may be the last to have the weights"));
  run_.Finish();
  EXPECT_THAT(run_.origins(), ElementsAre(0));
}

TEST_P(GroupTest, LosingEveryMemberRollsBackToTheLastCheckpoint) {
  for (int rank = 0; rank < 3; ++rank) run_.Member(rank).Kill();
  run_.Finish();
  EXPECT_THAT(run_.origins(), ElementsAre(0, kCheckpointSteps));
}

TEST_P(GroupTest, ScalingDownToOneAndUpAgainLosesNoStep) {
  run_.rig().cluster.Scale(1);
  ASSERT_TRUE(run_.rig().RunUntil([&] { return run_.group().members_size() == 1; }));
  run_.rig().cluster.Scale(4);
  ASSERT_TRUE(run_.rig().RunUntil([&] { return run_.group().members_size() == 4; }));
  run_.Finish();
  EXPECT_THAT(run_.origins(), ElementsAre(0));
}

class ServerTest : public GroupTest {};

INSTANTIATE_TEST_SUITE_P(, ServerTest,
                         testing::Values(Kind{"Sync", {}},
                                         Kind{"Hybrid", {.strategy = pb::STRATEGY_HYBRID}},
                                         Kind{"Async", {.mode = pb::MODE_ASYNC}},
                                         Kind{"Easgd", {.mode = pb::MODE_EASGD}},
                                         Kind{"Diloco", {.mode = pb::MODE_DILOCO}},
                                         Kind{"DilocoWithOwnOptimizer",
                                              {.mode = pb::MODE_DILOCO, .own_optimizer = true}}),
                         testing::PrintToStringParamName());

TEST_P(ServerTest, AWorkersDeathCostsNoRollback) {
  run_.Worker(0).Kill();
  run_.Finish();
  EXPECT_THAT(run_.origins(), ElementsAre(0));
}

TEST_P(ServerTest, AServersDeathRollsBackAndTheWorkersGoOnInTheNextGeneration) {
  run_.Server(1).Kill();
  run_.Finish();
  EXPECT_THAT(run_.origins(), ElementsAre(0, kCheckpointSteps));
}

TEST_P(ServerTest, AFrozenServerIsNamedAndWaitedFor) {
  run_.Server(1).FreezeUntil(run_.now() + 12s);
  run_.RunFor(10s);
  EXPECT_THAT(run_.Awaited(), HasSubstr("ps-1 has stopped answering"));
  run_.Finish();
  EXPECT_THAT(run_.origins(), ElementsAre(0));
}

TEST_P(ServerTest, AServerThatIsAskedToExitLeavesACheckpointOfEveryStep) {
  run_.Server(0).Terminate();
  run_.Finish();
  EXPECT_THAT(run_.origins(), ElementsAre(0, testing::Ge(kFaultStep)));
}

TEST_P(ServerTest, ANewCoordinatorDisturbsNothing) {
  run_.rig().cluster.coordinator()->Kill();
  run_.Finish();
  EXPECT_THAT(run_.origins(), ElementsAre(0));
}

// The workers have weights from that step, and must go back to the survivor's.
TEST(ServerCopiesTest, AStepThatOnlyADeadLeaderHasAppliedIsTakenAgain) {
  Scenario run({.state_copies = 2});
  run.rig().network.StallLinks(run.Server(0), run.Server(1), run.now() + 1s);
  run.RunFor(20ms);
  run.Server(0).Kill();
  run.Finish();
  EXPECT_THAT(run.origins(), ElementsAre(0));
}

}  // namespace
}  // namespace paceline::sim
