#include "core/worker/program.h"

#include <gtest/gtest.h>

namespace paceline {
namespace {

pb::Stage NextStage(const Program& program, pb::Stage::Kind kind) {
  pb::Stage stage;
  stage.set_kind(kind);
  stage.set_step(program.End().step());
  if (kind != pb::Stage::KIND_LOOP) return stage;
  stage.set_steps(2);
  stage.set_data_size(8);
  stage.set_batch_size(4);
  return stage;
}

TEST(ProgramTest, ALoopCountsOnlyWhileItIsTheJobs) {
  Program program;
  const pb::Stage loop = NextStage(program, pb::Stage::KIND_LOOP);
  ASSERT_TRUE(program.Announce(loop).ok());
  EXPECT_FALSE(program.Check(NextStage(program, pb::Stage::KIND_ONCE)).ok());
  EXPECT_FALSE(program.IsInLoop(Step{1}));
  ASSERT_TRUE(program.Check(loop).ok());
  EXPECT_TRUE(program.IsInLoop(Step{2}));
  EXPECT_FALSE(program.IsInLoop(Step{3}));
  program.OnCaughtUp();
  program.OnRollback();
  EXPECT_FALSE(program.IsInLoop(Step{1}));
  EXPECT_FALSE(program.caught_up());
}

TEST(ProgramTest, OnlyTheEndOfALoopMakesAChief) {
  Program program;
  const auto pass = [&](pb::Stage::Kind kind, bool chief) {
    EXPECT_TRUE(program.Announce(NextStage(program, kind)).ok());
    program.Proceed(pb::Stage(*program.stage()), chief);
    return program.was_chief();
  };
  EXPECT_TRUE(pass(pb::Stage::KIND_LOOP, true));
  EXPECT_TRUE(pass(pb::Stage::KIND_ONCE, true));
  EXPECT_FALSE(pass(pb::Stage::KIND_ONCE, false));
  EXPECT_FALSE(pass(pb::Stage::KIND_ONCE, true));
  EXPECT_TRUE(pass(pb::Stage::KIND_LOOP, true));
  EXPECT_EQ(program.End().step(), 4);
}

TEST(ProgramTest, ATrainerCannotAnnounceTheEndOrAResult) {
  Program program;
  EXPECT_FALSE(program.Announce(NextStage(program, pb::Stage::KIND_END)).ok());
  pb::Stage call = NextStage(program, pb::Stage::KIND_ONCE);
  call.set_result("");
  EXPECT_FALSE(program.Announce(call).ok());
}

}  // namespace
}  // namespace paceline
