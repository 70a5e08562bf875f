#include "operator/reconcile/staffing.h"

#include <gmock/gmock.h>

#include "operator/reconcile/test_support.h"

namespace paceline::kube {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class StaffingTest : public JobInCluster {
 protected:
  void RefuseForQuota(Lot lot) {
    refusals_[lot] = {absl::ResourceExhaustedError("exceeded quota"), now_ + absl::Seconds(7),
                      now_};
  }
  int64_t min_available() { return specs_.at("PodDisruptionBudget")["minAvailable"]; }

  void LoseNodeOf(Json& pod) {
    SetCondition(pod, "Ready", "False");
    now_ += absl::Seconds(5);
    SetCondition(pod, "DisruptionTarget", "True", "DeletionByTaintManager");
    Evict(pod, 900);
  }
};

TEST_F(StaffingTest, TheCoordinatorWaitsUntilTheRestOfTheGangHasNodes) {
  spec()["scheduling"]["minWorkers"] = 2;
  room_ = 2;
  EXPECT_THAT(Settle(), ElementsAre("create coordinator-0", "create ps-0", "create worker-0",
                                    "create worker-1"));
  now_ += absl::Seconds(2);
  Pass();
  EXPECT_THAT(Status("message"), HasSubstr("worker-1 cannot start: Unschedulable"));
  room_ = 4;
  EXPECT_THAT(Settle(), ElementsAre("open the gate"));
}

TEST_F(StaffingTest, AGangThatLacksANodeGivesAllItsPodsBackAndTriesAgainLater) {
  room_ = 2;
  Settle();
  now_ += absl::Seconds(30);
  EXPECT_THAT(Settle(), testing::UnorderedElementsAre("delete coordinator-0", "delete ps-0",
                                                      "delete worker-0"));
  now_ += absl::Seconds(29);
  EXPECT_THAT(Settle(), IsEmpty());
  EXPECT_THAT(Status("message"), HasSubstr("holds none: coordinator-0 cannot start"));
  now_ = wake_at_;
  EXPECT_THAT(Pass(), ElementsAre("create coordinator-0", "create ps-0", "create worker-0"));
}

TEST_F(StaffingTest, AGangThatIsRefusedHoldsNothingAndIsTriedAgainInTime) {
  while (pods_.empty()) Pass();
  pods_.erase(TextAt(PodOf("worker-0"), "metadata", "name"));
  RefuseForQuota(Lot::kGang);
  EXPECT_THAT(Settle(), ElementsAre("delete coordinator-0", "delete ps-0"));
  now_ += absl::Seconds(2);
  Pass();
  EXPECT_THAT(Status("message"), testing::StartsWith("exceeded quota"));
  now_ = wake_at_;
  EXPECT_THAT(Pass(), ElementsAre("create coordinator-0", "create ps-0", "create worker-0"));
}

TEST_F(StaffingTest, AJobRunsForAsLongAsItHasAnyWorker) {
  RunUntilTraining();
  Evict(PodOf("worker-0"));
  Reap();
  RefuseForQuota(Lot::kWorkers);
  now_ += absl::Hours(1);
  refusals_[Lot::kWorkers].retry_at = now_ + absl::Seconds(1);
  EXPECT_THAT(Settle(), IsEmpty());
  EXPECT_EQ(Status("state"), "Running");
}

TEST_F(StaffingTest, AServerThatIsRefusedTakesAWorkersRoomAndAtLastAllIsGivenBack) {
  RunUntilTraining();
  Evict(PodOf("ps-0"));
  Reap();
  RefuseForQuota(Lot::kGang);
  EXPECT_THAT(Pass(), IsEmpty());
  now_ += absl::Seconds(7);
  EXPECT_THAT(Pass(), ElementsAre("delete worker-1", "create ps-0"));

  pods_.erase(TextAt(PodOf("ps-0"), "metadata", "name"));
  Reap();
  now_ += absl::Minutes(2);
  refusals_[Lot::kGang].retry_at = now_ + absl::Seconds(1);
  EXPECT_THAT(Settle(), ElementsAre("delete coordinator-0", "delete worker-0"));
}

TEST_F(StaffingTest, TheBudgetAllowsOneEvictionAndCountsNoPlaceThatCannotBeFilled) {
  RunUntilTraining();
  EXPECT_EQ(min_available(), 3);
  Evict(PodOf("worker-1"));
  Settle();
  EXPECT_EQ(min_available(), 3);
  now_ += absl::Minutes(5);  // It never gets ready.
  Pass();
  EXPECT_EQ(min_available(), 2);
  room_ = 0;
  Evict(PodOf("ps-0"));
  Settle();
  EXPECT_EQ(min_available(), 1);
}

TEST_F(StaffingTest, APodOfALostNodeIsForcedOutAndTheStatusSaysHowToFreeTheVolume) {
  RunUntilTraining();
  hearing_ = {};
  LoseNodeOf(PodOf("coordinator-0"));
  EXPECT_THAT(Pass(), ElementsAre("force out coordinator-0", "create coordinator-0"));
  Settle();
  now_ += absl::Seconds(2);
  Pass();
  EXPECT_THAT(Status("message"), HasSubstr("kubectl taint node node-1"));
  Start(PodOf("coordinator-0"));
  Pass();
  EXPECT_EQ(Status("lostNode"), "");
  EXPECT_EQ(restarts(), 0);
}

TEST_F(StaffingTest, APodThatALivingNodesTaintEvictsGetsToSaveItsState) {
  RunUntilTraining();
  Json& server = PodOf("ps-0");
  SetCondition(server, "DisruptionTarget", "True", "DeletionByTaintManager");
  Evict(server, 900);
  now_ += absl::Seconds(5);
  SetCondition(server, "Ready", "False");
  EXPECT_THAT(Pass(), IsEmpty());
}

class KueueTest : public StaffingTest {
 protected:
  KueueTest() { job_["metadata"]["labels"][kQueueLabel] = "team"; }

  std::string GroupOf(const char* process) {
    return TextAt(PodOf(process), "metadata", "labels", kKueueGroupLabel);
  }
};

TEST_F(KueueTest, AMemberIsReplacedOnlyOnceItsPodIsGone) {
  RunUntilTraining();
  Json& worker = PodOf("worker-0");
  worker["metadata"]["finalizers"] = {kKueueFinalizer};
  Evict(worker);
  EXPECT_THAT(Pass(), IsEmpty());
  EXPECT_THAT(Settle(), ElementsAre("release worker-0", "create worker-0"));
  EXPECT_EQ(GroupOf("worker-0"), GroupOf("coordinator-0"));
}

TEST_F(KueueTest, PodsOfAnotherShapeFormAnotherGroupAndScalingDoesNot) {
  RunUntilTraining();
  const std::string group = GroupOf("coordinator-0");
  (*hearing_.status->mutable_memory_needs())["worker"] = 1 << 30;
  spec()["workers"]["replicas"] = 3;
  EXPECT_THAT(Settle(), ElementsAre("create worker-2"));
  EXPECT_EQ(PodOf("worker-2")["spec"]["containers"][0]["resources"],
            PodOf("worker-0")["spec"]["containers"][0]["resources"]);
  spec()["workers"]["template"]["spec"]["nodeSelector"]["pool"] = "b";
  Settle();
  EXPECT_NE(GroupOf("coordinator-0"), group);
}

TEST_F(KueueTest, OnceTheGroupIsPreemptedTheOtherWorkersLeaveAfterTheCoordinator) {
  RunUntilTraining();
  for (const char* process : {"coordinator-0", "ps-0", "worker-0"}) {
    SetCondition(PodOf(process), "TerminationTarget", "True");
    Evict(PodOf(process));
  }
  EXPECT_THAT(Pass(), IsEmpty());
  Reap();
  EXPECT_THAT(Pass(), Contains("delete worker-1"));
}

TEST_F(KueueTest, AFailedJobGivesItsQuotaBack) {
  spec()["backoffLimit"] = 0;
  RunUntilTraining();
  Exit("ps-0", 1);
  EXPECT_EQ(std::ranges::count(Settle(), "end the group"), 1);
}

TEST_F(StaffingTest, LaterPodsRequestWhatTheCoordinatorHasForecast) {
  RunUntilTraining();
  (*hearing_.status->mutable_memory_needs())["worker"] = (300 << 20) - 1;
  EXPECT_THAT(Pass(), IsEmpty());
  Exit("worker-0", 1);
  Pass();
  EXPECT_EQ(PodOf("worker-0")["spec"]["containers"][0]["resources"]["requests"]["memory"], "300Mi");
}

}  // namespace
}  // namespace paceline::kube
