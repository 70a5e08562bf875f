#include "core/telemetry/progress.h"

#include <gmock/gmock.h>

#include "proto/status.pb.h"

namespace paceline {
namespace {

class ProgressTest : public testing::Test {
 protected:
  void Take(int steps, double seconds_each) {
    for (int i = 0; i < steps; ++i) {
      pb::StepRecord record;
      record.set_step(Next(progress_.step()));
      record.set_time(clock_ += seconds_each);
      EXPECT_TRUE(progress_.Add(record, now()));
      EXPECT_FALSE(progress_.Add(record, now()));
    }
  }

  [[nodiscard]] Time now() const { return Time(FromSeconds(clock_)); }
  [[nodiscard]] double Goodput() const {
    pb::Status status;
    progress_.Describe(status, now());
    return status.goodput();
  }

  Progress progress_{Step{}};
  double clock_ = 0;
};

TEST_F(ProgressTest, CountsReplayedStepsAsTimeLost) {
  Take(101, 1);
  EXPECT_DOUBLE_EQ(Goodput(), 1);
  progress_.MoveTo(Step{51});
  Take(100, 1);
  EXPECT_DOUBLE_EQ(Goodput(), 150.0 / 200);
  EXPECT_EQ(progress_.readings().replayed_steps(), 50);
}

TEST_F(ProgressTest, CountsAStallAsTimeLostWhileItLastsAndAfterwards) {
  Take(100, 1);
  clock_ += 101;
  EXPECT_DOUBLE_EQ(Goodput(), 100.0 / 200);
  Take(1, 4);
  EXPECT_DOUBLE_EQ(Goodput(), 102.0 / 204);
}

}  // namespace
}  // namespace paceline
