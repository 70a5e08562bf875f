#include "core/worker/program.h"

#include <gtest/gtest.h>

namespace paceline {
namespace {

pb::Task TaskOf(pb::Task::Kind kind) {
  pb::Task task;
  task.set_kind(kind);
  return task;
}

TEST(ProgramTest, AReplicaStaysBetweenStepsUntilItComputesAgain) {
  Program program(/*round_length=*/1, /*is_replica=*/true);
  pb::Stage loop;
  loop.set_kind(pb::Stage::KIND_LOOP);
  loop.set_steps(5);
  loop.set_data_size(8);
  loop.set_batch_size(2);
  ASSERT_TRUE(program.Announce(loop).ok());
  pb::Outcome stepped;
  stepped.set_next(pb::Outcome::NEXT_STEP);
  program.OnOutcome(TaskOf(pb::Task::KIND_APPLY), stepped);

  for (const auto kind : {pb::Task::KIND_MEET, pb::Task::KIND_CHECKSUM, pb::Task::KIND_SAVE}) {
    program.OnTask(TaskOf(kind));
    program.OnOutcome(TaskOf(kind), {});
    EXPECT_TRUE(program.between_steps()) << pb::Task::Kind_Name(kind);
  }
  program.OnTask(TaskOf(pb::Task::KIND_COMPUTE));
  EXPECT_FALSE(program.between_steps());
}

}  // namespace
}  // namespace paceline
