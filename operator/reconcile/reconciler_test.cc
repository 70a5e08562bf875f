#include "operator/reconcile/reconciler.h"

#include <gmock/gmock.h>

#include "operator/reconcile/test_support.h"

namespace paceline::kube {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kSuccess = R"({"state": "Succeeded", "step": 9, "weightsDigest": "ab"})";

using ReconcilerTest = JobInCluster;

TEST_F(ReconcilerTest, StartsAJobAndThenWritesNothing) {
  EXPECT_THAT(Settle(), ElementsAre("create coordinator-0", "create ps-0", "create worker-0",
                                    "open the gate", "create worker-1"));
  EXPECT_EQ(Status("state"), "Starting");
  RunUntilTraining();
  const int writes = status_writes_;
  now_ += absl::Hours(1);
  EXPECT_THAT(Pass(), IsEmpty());
  hearing_ = {};  // A new operator, which has yet to ask.
  EXPECT_THAT(Pass(), IsEmpty());
  EXPECT_EQ(status_writes_, writes);
  EXPECT_EQ(wake_at_, absl::InfiniteFuture());
}

TEST_F(ReconcilerTest, WritesProgressEveryTwoSecondsAtMost) {
  RunUntilTraining();
  const int writes = status_writes_;
  for (int step = 2; step <= 102; ++step) {
    now_ += absl::Milliseconds(100);
    Hear(step);
    Pass();
  }
  EXPECT_EQ(status_writes_ - writes, 5);
  now_ = wake_at_;
  Pass();
  EXPECT_EQ(job_["status"]["step"], 102);
}

TEST_F(ReconcilerTest, ReplacesAFailedPodAloneAndCountsItOnce) {
  RunUntilTraining();
  Exit("worker-1", 137);
  for (int i = 0; i < 3; ++i) Pass(/*act=*/false);
  EXPECT_THAT(Pass(), ElementsAre("delete worker-1", "create worker-1"));
  EXPECT_THAT(Pass(), IsEmpty());
  EXPECT_EQ(restarts(), 1);
  EXPECT_EQ(std::ranges::count(events_, "PodFailed"), 1);
}

TEST_F(ReconcilerTest, CountsEachFailureOnceThoughADeletionIsRefused) {
  RunUntilTraining();
  Json& first = Exit("worker-1", 137);
  Pass();
  Exit("worker-1", 137);
  first["metadata"].erase("deletionTimestamp");
  for (int i = 0; i < 3; ++i) Pass(/*act=*/false);
  EXPECT_THAT(Pass(), ElementsAre("delete worker-1"));
  Pass();
  now_ = wake_at_;
  EXPECT_THAT(Pass(), ElementsAre("delete worker-1", "create worker-1"));
  EXPECT_EQ(restarts(), 2);
}

TEST_F(ReconcilerTest, FailuresWithoutProgressBackOffAndThenFailTheJob) {
  RunUntilTraining();
  Exit("ps-0", 1);
  EXPECT_THAT(Pass(), Contains("create ps-0"));
  Exit("ps-0", 1, "out of luck");
  EXPECT_THAT(Pass(), IsEmpty());
  EXPECT_EQ(Status("state"), "Restarting");
  EXPECT_THAT(Status("message"), HasSubstr("ps-0 exited with status 1"));
  EXPECT_EQ(wake_at_ - now_, absl::Seconds(1));
  now_ = wake_at_;
  EXPECT_THAT(Pass(), Contains("create ps-0"));
  Exit("ps-0", 1, "out of luck");
  Pass();
  EXPECT_EQ(Status("state"), "Failed");
  EXPECT_THAT(Status("message"), testing::EndsWith("out of luck"));
}

TEST_F(ReconcilerTest, ProgressRenewsTheBudgetButAReplayDoesNot) {
  RunUntilTraining();
  for (const int step : {2, 3, 4, 5, 3, 5}) {
    EXPECT_NE(Status("state"), "Failed");
    Hear(step);
    Exit("worker-0", 1);
    Pass();
    now_ += absl::Minutes(1);
    Pass();
  }
  EXPECT_EQ(Status("state"), "Failed");
}

TEST_F(ReconcilerTest, WhatTheClusterDoesSpendsNoRetries) {
  spec()["backoffLimit"] = 0;
  RunUntilTraining();
  for (
      const char* status :
      {R"({"reason": "Terminated"})", R"({"reason": "OutOfcpu", "containerStatuses": null})",
       R"({"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}]})"}) {
    Exit("ps-0", 137)["status"].merge_patch(ParseJson(status));
    Pass();
    now_ += absl::Minutes(1);
    Pass();
    EXPECT_FALSE(Pod::Decode(PodOf("ps-0")).exit) << status;
  }
  EXPECT_EQ(restarts(), 0);
}

TEST_F(ReconcilerTest, AWorkerIsReplacedAtOnceAndAServerOnceItHasLeftOrIsOverdue) {
  RunUntilTraining();
  Evict(PodOf("worker-0"));
  Evict(PodOf("ps-0"));
  EXPECT_THAT(Pass(), ElementsAre("create worker-0"));
  now_ += absl::Seconds(30);
  EXPECT_THAT(Pass(), ElementsAre("create ps-0"));
}

TEST_F(ReconcilerTest, AWorkerThatHoldsWeightsIsReplacedOnceItHasLeft) {
  strategy_ = "hybrid";
  RunUntilTraining();
  Evict(PodOf("worker-0"));
  EXPECT_THAT(Pass(), IsEmpty());
  Reap();
  EXPECT_THAT(Pass(), ElementsAre("create worker-0"));
}

TEST_F(ReconcilerTest, AnAllReduceJobNeverGetsServers) {
  spec().erase("parameterServers");
  strategy_ = "allreduce";
  RunUntilTraining();
  EXPECT_EQ(pods_.size(), 3);
  spec()["parameterServers"]["replicas"] = 2;
  EXPECT_THAT(Pass(), IsEmpty());

  spec()["suspend"] = true;
  hearing_ = {};
  for (int i = 0; i < 5; ++i) Pass(), Reap();
  ASSERT_EQ(Status("state"), "Suspended");
  spec()["suspend"] = false;
  Settle();
  EXPECT_THAT(Processes(), ElementsAre("coordinator-0", "worker-0", "worker-1"));
}

TEST_F(ReconcilerTest, AJobThatNeedsServersKeepsOne) {
  RunUntilTraining();
  spec()["parameterServers"]["replicas"] = 0;
  EXPECT_THAT(Pass(), IsEmpty());
  spec().erase("parameterServers");
  EXPECT_THAT(Pass(), IsEmpty());
}

TEST_F(ReconcilerTest, LearnsTheStrategyFromACoordinatorThatItNeverHeard) {
  Settle();
  Exit("coordinator-0", 130, R"({"state": "Stopping", "strategy": "hybrid"})");
  Pass();
  EXPECT_EQ(Status("strategy"), "hybrid");
}

TEST_F(ReconcilerTest, TheDiskBudgetStaysWithTheClaimWhenTheDefaultChanges) {
  defaults_.storage_size = "7Gi";
  RunUntilTraining();
  defaults_.storage_size = "1Gi";
  EXPECT_THAT(Pass(), IsEmpty());
  Exit("coordinator-0", 1);
  Pass();
  const Json file =
      ParseJson(TextAt(PodOf("coordinator-0"), "metadata", "annotations", "paceline.dev/job-file"));
  EXPECT_EQ(TextAt(file, "spec", "coordinator", "diskBudget"), "7Gi");
}

TEST_F(ReconcilerTest, ScalingTouchesOnlyTheLastWorkers) {
  RunUntilTraining();
  spec()["workers"]["replicas"] = 3;
  EXPECT_THAT(Pass(), ElementsAre("create worker-2"));
  spec()["workers"]["replicas"] = 1;
  EXPECT_THAT(Pass(), ElementsAre("delete worker-1", "delete worker-2"));
}

TEST_F(ReconcilerTest, AnUpgradeLeavesAJobThatHasBegunAlone) {
  RunUntilTraining();
  defaults_.image = "paceline:2";
  spec()["stepTimeoutSeconds"] = 1800;  // A default that a newer schema writes out.
  spec()["ttlSecondsAfterFinished"] = 5;
  EXPECT_THAT(Pass(), IsEmpty());
  Exit("worker-0", 1);
  Pass();
  EXPECT_EQ(PodOf("worker-0")["spec"]["containers"][0]["image"], "paceline:1");
}

TEST_F(ReconcilerTest, ANewSpecTakesACheckpointAndThenNewPods) {
  RunUntilTraining();
  spec()["transport"] = "grpc";
  EXPECT_THAT(Pass(), ElementsAre("delete coordinator-0"));
  EXPECT_THAT(Pass(), IsEmpty());
  Reap();
  EXPECT_THAT(Pass(), ElementsAre("delete ps-0", "delete worker-0", "delete worker-1"));
  Reap();
  EXPECT_THAT(Pass(), ElementsAre("create coordinator-0", "create ps-0", "create worker-0"));
  EXPECT_EQ(restarts(), 0);
}

TEST_F(ReconcilerTest, OnlyAPodThatMayBeSavingACheckpointIsGivenLongToLeave) {
  RunUntilTraining();
  Json& pod = PodOf("ps-0");
  EXPECT_EQ(pod["spec"]["terminationGracePeriodSeconds"], 900);
  Evict(pod, 900);
  EXPECT_THAT(Pass(), IsEmpty());
  Terminate(pod, 130);
  pod["status"]["phase"] = "Running";  // A sidecar.
  EXPECT_THAT(Pass(), Contains("delete ps-0"));
  EXPECT_EQ(graces_.at("ps-0"), 30);
}

TEST_F(ReconcilerTest, SuspendingStopsBothClocks) {
  spec()["activeDeadlineSeconds"] = 60;
  spec()["ttlSecondsAfterFinished"] = 0;
  RunUntilTraining();
  spec()["suspend"] = true;
  for (int i = 0; i < 3; ++i) {
    EXPECT_NE(Status("state"), "Suspended");
    Pass();
    Reap();
  }
  now_ += absl::Hours(1);
  EXPECT_THAT(Pass(), IsEmpty());
  EXPECT_EQ(Status("state"), "Suspended");
  EXPECT_THAT(pods_, IsEmpty());

  spec()["suspend"] = false;
  RunUntilTraining();
  EXPECT_EQ(wake_at_ - now_, absl::Seconds(60));
  now_ = wake_at_;
  EXPECT_THAT(Pass(), ElementsAre("stop coordinator-0"));
  EXPECT_THAT(events_, Contains("DeadlineExceeded"));
}

TEST_F(ReconcilerTest, ASuccessIsRecordedOnceAndLeavesNothingRunning) {
  spec()["ttlSecondsAfterFinished"] = 100;
  RunUntilTraining();
  Exit("worker-0", 0);
  Exit("ps-0", 0)["status"]["phase"] = "Running";  // A sidecar.
  EXPECT_THAT(Pass(), IsEmpty());
  EXPECT_EQ(Status("state"), "Running");
  Exit("coordinator-0", 0, kSuccess);
  Pass(/*act=*/false);
  EXPECT_THAT(Pass(), IsEmpty());
  EXPECT_EQ(Status("weightsDigest"), "ab");
  now_ = wake_at_;
  EXPECT_THAT(Pass(), ElementsAre("stop ps-0", "stop worker-1"));
  pods_.clear();
  EXPECT_THAT(Pass(), IsEmpty());
  EXPECT_THAT(events_, ElementsAre("Starting", "Running", "Succeeded"));
  now_ = wake_at_;
  EXPECT_THAT(Pass(), ElementsAre("delete the job"));
}

TEST_F(ReconcilerTest, ASuccessIsSeenInAPodThatHasJustBeenCollected) {
  RunUntilTraining();
  departed_ = std::make_shared<Pod>(Pod::Decode(Exit("coordinator-0", 0, kSuccess)));
  pods_.clear();
  EXPECT_THAT(Pass(), IsEmpty());
  EXPECT_EQ(Status("state"), "Succeeded");
}

TEST_F(ReconcilerTest, ALeavingCoordinatorsLastCheckpointIsRecordedAtOnce) {
  RunUntilTraining();
  Json& coordinator = PodOf("coordinator-0");
  spec()["suspend"] = true;
  Pass();
  hearing_ = {};
  Terminate(coordinator, 130, R"({"state": "Stopping", "checkpointStep": 4})");
  Pass();
  EXPECT_EQ(job_["status"]["checkpointStep"], 4);
}

TEST_F(ReconcilerTest, AnExitWithoutAReportIsNoSuccess) {
  RunUntilTraining();
  Exit("coordinator-0", 0);
  EXPECT_THAT(Pass(), Contains("create coordinator-0"));
}

TEST_F(ReconcilerTest, AnImageThatKeepsFailingToPullIsOneEvent) {
  Settle();
  for (const char* reason : {"ErrImagePull", "ImagePullBackOff", "ErrImagePull"}) {
    SetMain(PodOf("ps-0"), {{"waiting", {{"reason", reason}}}});
    now_ += absl::Minutes(1);
    Pass();
  }
  EXPECT_THAT(events_, ElementsAre("Starting", "ErrImagePull"));
}

TEST_F(ReconcilerTest, AnInvalidPodFailsOnlyAJobThatHasNotBegun) {
  const Json fresh = job_;
  RunUntilTraining();
  refusals_[Lot::kGang] = {absl::InvalidArgumentError("no such field"), now_, now_};
  Pass();
  EXPECT_EQ(Status("state"), "Running");
  job_ = fresh;
  hearing_ = {};
  Pass();
  EXPECT_EQ(Status("state"), "Failed");
}

TEST_F(ReconcilerTest, AnEvictionForThePodsOwnLimitIsAFailure) {
  RunUntilTraining();
  Exit("worker-0", 130)["status"].merge_patch({{"reason", "Evicted"}, {"message", "too much"}});
  Pass();
  EXPECT_EQ(restarts(), 1);
}

TEST_F(ReconcilerTest, ARunningJobIsRestartingOnlyWhileAPodIsMissing) {
  RunUntilTraining();
  for (const char* state : {"Starting", "Recovering"}) {
    hearing_.status->set_state(state);
    Pass();
    EXPECT_EQ(Status("state"), "Running");
  }
  Exit("ps-0", 1);
  Settle();
  Start(PodOf("ps-0"));
  Pass();
  EXPECT_EQ(Status("state"), "Restarting");
}

TEST_F(ReconcilerTest, AnEditThatIsNotValidLeavesTheJobRunningAndSaysSo) {
  RunUntilTraining();
  spec()["workers"]["template"] = {{"spec", 1}};
  now_ += absl::Minutes(1);
  EXPECT_THAT(Pass(), IsEmpty());
  EXPECT_EQ(Status("state"), "Running");
  EXPECT_THAT(Status("message"), HasSubstr("spec must be a mapping"));
  spec()["suspend"] = true;
  Settle();
  EXPECT_EQ(Status("state"), "Suspended");
}

TEST_F(ReconcilerTest, AnEditThatTheJobFailsWithLeavesItWaitingForAnother) {
  spec()["ttlSecondsAfterFinished"] = 0;
  RunUntilTraining();
  hearing_ = {};
  const auto limit = [&](const char* memory, int generation) {
    spec()["coordinator"]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"] =
        memory;
    job_["metadata"]["generation"] = generation;
    return Settle();
  };
  limit("16Mi", 2);
  Exit("coordinator-0", 2, R"({"state": "Failed", "message": "it does not fit"})");
  now_ += absl::Hours(1);
  EXPECT_THAT(Settle(), ElementsAre("stop ps-0", "stop worker-0", "stop worker-1"));
  EXPECT_EQ(Status("state"), "Restarting");
  EXPECT_THAT(Status("message"), HasSubstr("it does not fit"));

  limit("1Gi", 3);
  RunUntilTraining();
  Hear(2);
  Pass();
  Exit("coordinator-0", 1, R"({"state": "Failed", "message": "its own fault"})");
  Pass();
  EXPECT_EQ(Status("state"), "Failed");
}

TEST_F(ReconcilerTest, AFailedJobKeepsItsLogsAndIsResumedOncePerRequest) {
  spec()["backoffLimit"] = 0;
  RunUntilTraining();
  hearing_ = {};
  Exit("worker-0", 1);
  EXPECT_THAT(Settle(), ElementsAre("stop coordinator-0"));
  EXPECT_EQ(Status("state"), "Failed");
  Exit("coordinator-0", 130);
  now_ += absl::Minutes(1);
  EXPECT_THAT(Settle(), ElementsAre("stop ps-0", "stop worker-1"));

  job_["metadata"]["annotations"][kResumeAnnotation] = "now";
  RunUntilTraining();
  EXPECT_EQ(pods_.size(), 4);
  Exit("worker-0", 1);
  Settle();
  EXPECT_EQ(Status("state"), "Failed");
}

TEST_F(ReconcilerTest, AnUnreadyServerIsReplacedOnlyIfTheCoordinatorDoesNotHearItEither) {
  RunUntilTraining();
  Json& server = PodOf("ps-0");
  Json& main = server["status"]["containerStatuses"][0];
  main["state"]["running"]["startedAt"] = Timestamp(now_);
  main["ready"] = false;
  now_ += absl::Seconds(10);
  SetCondition(server, "Ready", "False");
  now_ += absl::Minutes(1);
  EXPECT_THAT(Pass(), IsEmpty());

  hearing_.status->add_frozen("ps-0");
  hearing_.status->add_frozen("worker-0");  // Its kubelet finds it well.
  EXPECT_THAT(Pass(), ElementsAre(testing::StartsWith("delete ps-0"), "create ps-0"));
  EXPECT_EQ(restarts(), 1);
}

TEST_F(ReconcilerTest, TheClaimIsLetGoOfBeforeItsJobExpires) {
  spec()["ttlSecondsAfterFinished"] = 0;
  RunUntilTraining();
  EXPECT_FALSE(claim_["metadata"].contains("ownerReferences"));
  spec()["storage"]["retain"] = false;
  EXPECT_THAT(Pass(), ElementsAre("own the claim"));
  Exit("coordinator-0", 0, kSuccess);
  Pass();
  spec()["storage"]["retain"] = true;
  EXPECT_THAT(Pass(), ElementsAre("disown the claim"));
  EXPECT_THAT(Pass(), ElementsAre("delete the job"));
}

TEST_F(ReconcilerTest, AJobOfTheLastReleaseKeepsItsPodsAndGetsOnlyWhatItsImageKnows) {
  spec().merge_patch({{"encryption", "auto"}, {"maxSkippedSteps", 50}, {"heartbeatSeconds", 1}});
  job_["status"] = {{"state", "Running"}, {"steps", 9}, {"image", "old"}, {"strategy", "ps"}};
  Settle();
  for (auto& [name, pod] : pods_) Start(pod);
  // Another hash would restart every such job when the operator is upgraded.
  EXPECT_EQ(Pod::Decode(PodOf("ps-0")).spec_hash, "0a1c1dab4ddafb0f");
  const std::string coordinator = Dump(PodOf("coordinator-0"));
  for (const char* news : {"--epoch", "encryption\\\"", "maxSkippedSteps", "endorsement"}) {
    EXPECT_THAT(coordinator, testing::Not(HasSubstr(news)));
  }
  job_["status"].erase("admitted");
  PodOf("coordinator-0")["metadata"]["finalizers"] = {kOutcomeFinalizer};
  EXPECT_THAT(Pass(), ElementsAre("release coordinator-0"));
}

}  // namespace
}  // namespace paceline::kube
