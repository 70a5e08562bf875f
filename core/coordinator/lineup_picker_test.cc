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
      member.set_instance(index + 1);
    }
  }

  void Report(uint32_t index, const std::vector<uint32_t>& unreached = {}) {
    pb::Message message;
    pb::Report& report = *message.mutable_report();
    report.set_role(pb::ROLE_WORKER);
    report.set_index(index);
    report.set_instance(index + 1);
    report.set_sequence(++reports_);
    report.set_ready(true);
    report.mutable_standing()->set_lineup(lineup_.number());
    report.mutable_standing()->set_state_of(index == kDonor ? lineup_.number() : 0);
    report.mutable_standing()->mutable_unreached()->Assign(unreached.begin(), unreached.end());
    ASSERT_NE(members_.OnReport(LinkOf(index), message), nullptr);
  }

  void Disconnect(uint32_t index) { members_.OnClosed(LinkOf(index)); }

  void AwaitSilence() {
    for (int beat = 0; beat < 5; ++beat) {
      env_.Wait(kHeartbeat);
      members_.Tick();
    }
  }

  std::vector<uint32_t> Picked() {
    const LineupPicker::Scene scene{members_, Generation{}, 2, lineup_, lineup_};
    std::vector<uint32_t> indices;
    for (const Member* member : picker_.Choose(scene, /*may_grow=*/true, env_.Now()).members) {
      indices.push_back(member->report.index());
    }
    return indices;
  }

  static constexpr uint32_t kDonor = 0;
  static constexpr uint32_t kNewcomer = 1;

 private:
  static LinkId LinkOf(uint32_t index) { return LinkId{index + 1}; }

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

}  // namespace
}  // namespace paceline
