#include "core/membership/group_picker.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "core/testing/heap.h"

namespace paceline {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// An open group, in which worker 1 has yet to copy the state from worker 0.
class GroupPickerTest : public testing::Test {
 protected:
  GroupPickerTest() {
    group_.set_number(1);
    group_.set_open(true);
    group_.set_donors(1);
    AddMember(kDonor);
    AddMember(kNewcomer);
  }

  void AddMember(uint32_t index) {
    pb::WorkerGroup::Member& member = *group_.add_members();
    member.set_index(index);
    member.set_instance(InstanceOf(index));
  }

  void Report(uint32_t index, const std::vector<uint32_t>& unreached = {}) {
    pb::Message message = ReportOf(index);
    pb::Report& report = *message.mutable_report();
    report.set_ready(true);
    report.mutable_group_status()->set_group(group_.number());
    report.mutable_group_status()->set_last_group_with_state(index == kDonor ? group_.number() : 0);
    report.mutable_group_status()->mutable_unreached()->Assign(unreached.begin(), unreached.end());
    ASSERT_NE(members_.OnReport(LinkOf(index), message), nullptr);
  }

  // A worker that is outside the group, and whose trainers have all exited.
  void ReportFinished() {
    pb::Message message = ReportOf(kFinished);
    message.mutable_report()->set_finished(true);
    ASSERT_NE(members_.OnReport(LinkOf(kFinished), message), nullptr);
  }

  // Its trainer does not fit the job, and took the state along.
  void ReportRefusal(uint32_t index) {
    pb::Message message = ReportOf(index);
    message.mutable_report()->set_refusal("trainer-0 cannot run");
    ASSERT_NE(members_.OnReport(LinkOf(index), message), nullptr);
  }

  void Disconnect(uint32_t index) { members_.OnClosed(LinkOf(index)); }

  // Another process takes its place.
  void Replace(uint32_t index) {
    pb::Message message = ReportOf(index);
    message.mutable_report()->set_instance(InstanceOf(index) + 100);
    message.mutable_report()->set_ready(true);
    ASSERT_NE(members_.OnReport(LinkId{100 + index}, message), nullptr);
  }

  bool JoinsAsDonor(uint64_t epoch) {
    pb::Message message = ReportOf(kDonor);
    message.mutable_report()->set_instance(InstanceOf(kDonor) + 100 * epoch);
    message.mutable_report()->set_epoch(epoch);
    return members_.OnReport(LinkId{100 + epoch}, message) != nullptr;
  }

  void Beat(uint32_t index) { members_.OnHeartbeat(pb::ROLE_WORKER, index, InstanceOf(index)); }

  void Wait(Duration time) {
    for (const Time end = env_.Now() + time; env_.Now() < end; members_.Tick()) {
      env_.Wait(Timeouts().heartbeat);
    }
  }
  void AwaitSilence() { Wait(Timeouts().silence + Timeouts().heartbeat); }

  std::vector<uint32_t> Picked(uint32_t chief = kDonor) {
    const GroupPicker::Scene scene{members_, Generation{}, 2, group_, group_, InstanceOf(chief)};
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
  GroupPicker picker_;
  pb::WorkerGroup group_;
  uint64_t reports_ = 0;
};

TEST_F(GroupPickerTest, OfTwoThatCannotReachEachOtherTheNewcomerIsLeftOut) {
  Report(kDonor);
  Report(kNewcomer);
  EXPECT_THAT(Picked(), ElementsAre(kDonor, kNewcomer));
  Report(kNewcomer, {kDonor});
  EXPECT_THAT(Picked(), ElementsAre(kDonor));
}

TEST_F(GroupPickerTest, OneThatIsOutOfReachAgainInTheSameStepStaysOutLonger) {
  const auto picked_after_an_exclusion = [&] {
    Report(kDonor);
    Report(kNewcomer, {kDonor});
    EXPECT_THAT(Picked(), ElementsAre(kDonor));
    Wait(Timeouts().exclusion);
    Report(kDonor);
    Report(kNewcomer);
    return Picked();
  };
  EXPECT_THAT(picked_after_an_exclusion(), ElementsAre(kDonor, kNewcomer));
  EXPECT_THAT(picked_after_an_exclusion(), ElementsAre(kDonor));
}

TEST_F(GroupPickerTest, TheOnlyHolderGoesOnAloneIfNoNewcomerCanReachIt) {
  constexpr uint32_t kOtherNewcomer = 2;
  AddMember(kOtherNewcomer);
  Report(kDonor);
  Report(kNewcomer, {kDonor});
  Report(kOtherNewcomer, {kDonor});
  EXPECT_THAT(Picked(), ElementsAre(kDonor));
}

TEST_F(GroupPickerTest, NobodyIsBlamedForMissingAWorkerThatIsGone) {
  Report(kDonor);
  Disconnect(kDonor);
  Wait(Timeouts().absence + Timeouts().heartbeat);
  Report(kNewcomer, {kDonor});
  EXPECT_THAT(Picked(), ElementsAre(kNewcomer));
}

TEST_F(GroupPickerTest, AWorkerThatWasTurnedAwayWithoutStateIsNotWaitedFor) {
  Report(kNewcomer);
  ReportRefusal(kDonor);
  Disconnect(kDonor);
  EXPECT_THAT(Picked(), ElementsAre(kNewcomer));
}

TEST_F(GroupPickerTest, NobodyIsBlamedForMissingASilentWorker) {
  Report(kDonor);
  AwaitSilence();
  Report(kNewcomer, {kDonor});
  Picked();
  Report(kDonor);
  Report(kNewcomer);
  EXPECT_THAT(Picked(), ElementsAre(kDonor, kNewcomer));
}

TEST_F(GroupPickerTest, ASilentWorkersLastComplaintBarsNobody) {
  Report(kDonor, {kNewcomer});
  AwaitSilence();
  Report(kNewcomer);
  Picked();
  Report(kDonor);
  EXPECT_THAT(Picked(), ElementsAre(kDonor, kNewcomer));
}

TEST_F(GroupPickerTest, ABusyWorkerIsNeitherSilentNorOutOfReach) {
  Report(kDonor);
  Report(kNewcomer);
  AwaitSilence();
  Beat(kNewcomer);
  Report(kDonor, {kNewcomer});
  EXPECT_THAT(Picked(), ElementsAre(kDonor, kNewcomer));
}

TEST_F(GroupPickerTest, AnOlderProcessThatComesBackDoesNotTakeItsSuccessorsPlace) {
  EXPECT_TRUE(JoinsAsDonor(/*epoch=*/2));
  EXPECT_FALSE(JoinsAsDonor(/*epoch=*/1));
  EXPECT_TRUE(JoinsAsDonor(/*epoch=*/3));
}

TEST_F(GroupPickerTest, TheLastHolderIsAwaitedThroughAnySilenceUntilItIsReplaced) {
  Report(kDonor);
  Wait(std::chrono::hours(2));
  Report(kNewcomer);
  EXPECT_THAT(Picked(), IsEmpty());
  Replace(kDonor);
  EXPECT_THAT(Picked(), ElementsAre(kNewcomer));
}

TEST_F(GroupPickerTest, ALinkThatClosesAfterSilenceIsNoSignOfDeath) {
  Report(kDonor);
  AwaitSilence();
  Disconnect(kDonor);
  Wait(10 * Timeouts().absence);
  Report(kNewcomer);
  EXPECT_THAT(Picked(), IsEmpty());
}

TEST_F(GroupPickerTest, AFinishedWorkerComesBackToBeTheChief) {
  Report(kDonor);
  Report(kNewcomer);
  Disconnect(kNewcomer);
  ReportFinished();
  EXPECT_THAT(Picked(), ElementsAre(kDonor));
  EXPECT_THAT(Picked(/*chief=*/kFinished), ElementsAre(kDonor, kFinished));
}

TEST_F(GroupPickerTest, AFinishedWorkerComesBackWhenNoOtherIsLeft) {
  Report(kDonor);
  Disconnect(kDonor);
  Wait(Timeouts().absence + Timeouts().heartbeat);
  ReportFinished();
  EXPECT_THAT(Picked(), ElementsAre(kFinished));
}

}  // namespace
}  // namespace paceline
