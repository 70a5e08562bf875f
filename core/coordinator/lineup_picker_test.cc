#include "core/coordinator/lineup_picker.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "core/node/membership.h"
#include "core/testing/heap.h"

namespace paceline {
namespace {

using testing::ElementsAre;

// An open lineup, in which worker 1 has yet to copy the state from worker 0.
class LineupPickerTest : public testing::Test {
 protected:
  LineupPickerTest() {
    lineup_.set_number(1);
    lineup_.set_open(true);
    lineup_.set_donors(1);
    for (const uint32_t index : {kDonor, kNewcomer}) {
      pb::Lineup::Member& member = *lineup_.add_members();
      member.set_index(index);
      member.set_instance(InstanceOf(index));
    }
  }

  void Report(uint32_t index, const std::vector<uint32_t>& unreached = {}) {
    pb::Message message = ReportOf(index);
    pb::Report& report = *message.mutable_report();
    report.set_ready(true);
    report.mutable_standing()->set_lineup(lineup_.number());
    report.mutable_standing()->set_state_of(index == kDonor ? lineup_.number() : 0);
    report.mutable_standing()->mutable_unreached()->Assign(unreached.begin(), unreached.end());
    ASSERT_NE(members_.OnReport(LinkOf(index), message), nullptr);
  }

  // A worker that is outside the lineup, and whose trainers have all exited.
  void ReportFinished() {
    pb::Message message = ReportOf(kFinished);
    message.mutable_report()->set_finished(true);
    ASSERT_NE(members_.OnReport(LinkOf(kFinished), message), nullptr);
  }

  void Disconnect(uint32_t index) { members_.OnClosed(LinkOf(index)); }

  void AwaitSilence() {
    for (int beat = 0; beat < 5; ++beat) {
      env_.Wait(kHeartbeat);
      members_.Tick();
    }
  }

  std::vector<uint32_t> Picked(uint32_t chief = kDonor) {
    const LineupPicker::Scene scene{members_, Generation{}, 2, lineup_, lineup_, InstanceOf(chief)};
    std::vector<uint32_t> indices;
    for (const Member* member : picker_.Choose(scene, /*may_grow=*/true, env_.Now()).members) {
      indices.push_back(member->report.index());
    }
    return indices;
  }

  static constexpr uint32_t kDonor = 0;
  static constexpr uint32_t kNewcomer = 1;
  static constexpr uint32_t kFinished = 2;

 private:
  static LinkId LinkOf(uint32_t index) { return LinkId{index + 1}; }
  static uint64_t InstanceOf(uint32_t index) { return index + 1; }

  pb::Message ReportOf(uint32_t index) {
    pb::Message message;
    pb::Report& report = *message.mutable_report();
    report.set_role(pb::ROLE_WORKER);
    report.set_index(index);
    report.set_instance(InstanceOf(index));
    report.set_sequence(++reports_);
    return message;
  }

  Heap env_;
  Members members_{env_, pb::JobState()};
  LineupPicker picker_{env_.Now()};
  pb::Lineup lineup_;
  uint64_t reports_ = 0;
};

TEST_F(LineupPickerTest, OfTwoThatCannotReachEachOtherTheNewcomerIsLeftOut) {
  Report(kDonor);
  Report(kNewcomer);
  EXPECT_THAT(Picked(), ElementsAre(kDonor, kNewcomer));
  Report(kNewcomer, {kDonor});
  EXPECT_THAT(Picked(), ElementsAre(kDonor));
}

TEST_F(LineupPickerTest, NobodyIsBlamedForMissingAWorkerThatIsGone) {
  Report(kDonor);
  Disconnect(kDonor);
  Report(kNewcomer, {kDonor});
  EXPECT_THAT(Picked(), ElementsAre(kNewcomer));
}

TEST_F(LineupPickerTest, NobodyIsBlamedForMissingASilentWorker) {
  Report(kDonor);
  AwaitSilence();
  Report(kNewcomer, {kDonor});
  EXPECT_THAT(Picked(), ElementsAre(kNewcomer));
}

TEST_F(LineupPickerTest, ASilentWorkersLastComplaintBarsNobody) {
  Report(kDonor, {kNewcomer});
  AwaitSilence();
  Report(kNewcomer);
  EXPECT_THAT(Picked(), ElementsAre(kNewcomer));
}

TEST_F(LineupPickerTest, AFinishedWorkerComesBackToBeTheChief) {
  Report(kDonor);
  Report(kNewcomer);
  Disconnect(kNewcomer);
  ReportFinished();
  EXPECT_THAT(Picked(), ElementsAre(kDonor));
  EXPECT_THAT(Picked(/*chief=*/kFinished), ElementsAre(kDonor, kFinished));
}

TEST_F(LineupPickerTest, AFinishedWorkerComesBackWhenNoOtherIsLeft) {
  Report(kDonor);
  AwaitSilence();
  ReportFinished();
  EXPECT_THAT(Picked(), ElementsAre(kFinished));
}

}  // namespace
}  // namespace paceline
