#include "core/coordinator/review.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <initializer_list>

#include "core/coordinator/revisions.h"

namespace paceline {
namespace {

using ::testing::HasSubstr;

pb::Stage LoopAfter(uint64_t step, uint64_t steps) {
  pb::Stage stage;
  stage.set_step(step);
  stage.set_steps(steps);
  stage.set_data_size(8);
  stage.set_batch_size(4);
  return stage;
}

// The job took two loops of 10 steps.
class ReviewTest : public testing::Test {
 protected:
  using Kind = Finding::Kind;

  ReviewTest() {
    *state_.add_stages() = LoopAfter(0, 10);
    *state_.add_stages() = LoopAfter(10, 10);
    state_.mutable_history()->add_sources()->set_name("train.py");
    *report_.mutable_program()->mutable_sources() = state_.history().sources();
    report_.mutable_program()->set_fits(true);
  }

  void EditTheScript() { report_.mutable_program()->mutable_sources(0)->set_checksum(1); }

  void ChangeCommand(std::initializer_list<const char*> was,
                     std::initializer_list<const char*> now) {
    recorded_.mutable_workers()->mutable_command()->Assign(was.begin(), was.end());
    state_.mutable_job()->mutable_spec()->mutable_workers()->mutable_command()->Assign(now.begin(),
                                                                                       now.end());
  }

  absl::StatusOr<Finding> At(uint32_t index, const pb::Stage& stage) {
    report_.mutable_program()->mutable_position()->set_index(index);
    *report_.mutable_program()->mutable_position()->mutable_stage() = stage;
    return Review({state_, recorded_, newest_}, report_);
  }

  pb::JobState state_;
  pb::JobSpec recorded_;
  pb::Manifest newest_;
  pb::Report report_;
};

TEST_F(ReviewTest, OnlyAChangedProgramIsReplayed) {
  EXPECT_EQ(At(0, LoopAfter(0, 10)).value().kind, Kind::kSame);
  EditTheScript();
  EXPECT_EQ(At(0, LoopAfter(0, 10)).value().kind, Kind::kNeedsReplay);
  report_.set_finished(true);
  EXPECT_THAT(At(2, {}).status().ToString(), HasSubstr("train.py has changed"));
}

TEST_F(ReviewTest, OnlyTheLastLoopMayGrow) {
  EditTheScript();
  EXPECT_FALSE(At(0, LoopAfter(0, 11)).ok());
  EXPECT_FALSE(At(1, LoopAfter(10, 9)).ok());
  pb::Stage shuffled = LoopAfter(10, 11);
  shuffled.set_shuffle(true);
  EXPECT_FALSE(At(1, shuffled).ok());
  EXPECT_EQ(At(1, LoopAfter(10, 11)).value().extension.value_or(Extension()).step(), 20);
}

TEST_F(ReviewTest, MoreStepsMayComeOfOneArgumentOnly) {
  ChangeCommand({"a", "--epochs", "2", "--drop", "0"}, {"a", "--epochs", "3", "--drop", "0"});
  EXPECT_EQ(At(2, LoopAfter(20, 1)).value().kind, Kind::kLonger);
  ChangeCommand({"a", "--drop", "0"}, {"a", "--epochs", "3", "--drop", "0"});
  EXPECT_EQ(At(2, LoopAfter(20, 1)).value().kind, Kind::kLonger);
  ChangeCommand({"a", "2", "0"}, {"a", "3", "1"});
  EXPECT_THAT(At(2, LoopAfter(20, 1)).status().ToString(), HasSubstr("more than one argument"));
}

TEST_F(ReviewTest, TwoFilesOfOneNameAreNoChange) {
  pb::Source& namesake = *state_.mutable_history()->add_sources();
  namesake.set_name("train.py");
  namesake.set_checksum(7);
  *report_.mutable_program()->add_sources() = namesake;
  EXPECT_EQ(At(0, LoopAfter(0, 10)).value().kind, Kind::kSame);
}

TEST_F(ReviewTest, SourcesAreNewOnceAndOnlyFromATrainerThatFits) {
  SourceWatch watch;
  EXPECT_TRUE(watch.IsNew(report_));
  EXPECT_FALSE(watch.IsNew(report_));
  EditTheScript();
  report_.mutable_program()->set_fits(false);
  EXPECT_FALSE(watch.IsNew(report_));
  report_.mutable_program()->set_fits(true);
  EXPECT_TRUE(watch.IsNew(report_));
}

TEST(RevisionsTest, ARollbackMovesARevisionBackToWhereItsStepsBeginAgain) {
  pb::History history;
  AddRevision(Step{5}, {"a"}, history);
  AddRevision(Step{30}, {"b"}, history);
  AddRollback(Step{20}, history);
  EXPECT_EQ(history.revisions(0).step(), 5);
  EXPECT_EQ(LastRevised(history), 20);
  EXPECT_EQ(history.rollbacks(), 1);
}

}  // namespace
}  // namespace paceline
