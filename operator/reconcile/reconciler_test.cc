#include "operator/reconcile/reconciler.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/spec/json.h"

namespace paceline::kube {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kSuccess = R"({"state": "Succeeded", "step": 9, "weightsDigest": "ab"})";

// One job in a cluster that does at once what it is asked. Only what a real one would store is kept
// from pass to pass, as JSON, so every pass is also a new operator's first.
class ReconcilerTest : public testing::Test {
 protected:
  Json& spec() { return job_["spec"]; }
  std::string Status(const char* field) { return TextAt(job_, "status", field); }
  int64_t restarts() { return *IntegerAt(job_, "status", "restarts"); }

  // Returns the writes, as in "create ps-0".
  std::vector<std::string> Pass(bool act = true) {
    const Job job = Job::Decode(job_);
    const auto blueprint = Blueprint::Draw(job, defaults_);
    Situation situation{&job, &blueprint, {}, set_up_, hearing_, refusals_, now_};
    for (const auto& [name, pod] : pods_) {
      situation.pods.push_back(std::make_shared<Pod>(Pod::Decode(pod)));
    }
    const Decision decision = Reconcile(situation);
    wake_at_ = decision.wake_at;
    std::vector<std::string> writes;
    if (decision.status) {
      job_["status"] = ParseJson(ToJson(*decision.status));
      ++status_writes_;
    }
    for (const Event& event : decision.events) events_.push_back(event.reason);
    for (const Action& action : decision.actions) {
      if (act) writes.push_back(Apply(action, blueprint));
    }
    return writes;
  }

  void RunUntilTraining() {
    Pass();
    for (auto& [name, pod] : pods_) SetMain(pod, {{"running", Json::object()}});
    Hear(1);
    Pass();
    ASSERT_EQ(Status("state"), "Running");
  }

  void Hear(int step) {
    hearing_.status.emplace().set_state("Running");
    hearing_.status->set_step(step);
    hearing_.status->set_steps(9);
    hearing_.status->set_strategy(strategy_);
  }

  Json& PodOf(const std::string& process) {
    for (auto& [name, pod] : pods_) {
      if (pod["spec"]["hostname"] == process && !pod["metadata"].contains("deletionTimestamp"))
        return pod;
    }
    throw std::out_of_range("no pod for " + process);
  }

  static void SetMain(Json& pod, const Json& state) {
    pod["status"]["containerStatuses"] = Json::array({{{"name", "paceline"}, {"state", state}}});
  }

  Json& Exit(const std::string& process, int status, const std::string& words = "") {
    Json& pod = PodOf(process);
    Terminate(pod, status, words);
    return pod;
  }

  void Terminate(Json& pod, int status, const std::string& words = "") {
    const std::string now = Timestamp(now_);
    SetMain(
        pod,
        {{"terminated",
          {{"exitCode", status}, {"message", words}, {"startedAt", now}, {"finishedAt", now}}}});
    pod["status"]["phase"] = status == 0 ? "Succeeded" : "Failed";
  }

  // The kubelet's part in deleting pods.
  void Reap() {
    for (auto& [name, pod] : pods_) {
      if (pod["metadata"].contains("deletionTimestamp") && !Pod::Decode(pod).exit)
        Terminate(pod, 130);
    }
    std::erase_if(pods_, [](const auto& entry) {
      const Pod pod = Pod::Decode(entry.second);
      return pod.gone_by && !pod.held;
    });
  }

  void Evict(Json& pod) {
    pod["metadata"]["deletionTimestamp"] = Timestamp(now_ + absl::Seconds(30));
  }

  Json job_ = ParseJson(R"({
      "metadata": {"namespace": "ns", "name": "job", "uid": "u", "generation": 1},
      "spec": {"backoffLimit": 2, "workers": {"replicas": 2, "command": ["train"]},
               "parameterServers": {"replicas": 1}}})");
  std::string strategy_ = "ps";  // That the coordinator reports.
  Defaults defaults_{.image = "paceline:1"};
  std::map<std::string, Json> pods_;
  bool set_up_ = false;
  Hearing hearing_;
  std::map<pb::Role, Refusal> refusals_;
  absl::Time now_ = absl::FromUnixSeconds(1'000'000);
  absl::Time wake_at_;
  int status_writes_ = 0;
  std::vector<std::string> events_;

 private:
  std::string Apply(const Action& action, const absl::StatusOr<Blueprint>& blueprint) {
    switch (action.kind) {
      case Action::Kind::kSetUp:
        set_up_ = true;
        return "set up";
      case Action::Kind::kCreatePod:
        EXPECT_FALSE(pods_.contains(action.name));
        pods_[action.name] = blueprint->MakePod(action.place, action.name);
        pods_[action.name]["metadata"]["uid"] = std::to_string(++uids_);
        return "create " + action.place.Name();
      case Action::Kind::kDeletePod:
        Evict(pods_.at(action.name));
        return "delete " + action.place.Name();
      case Action::Kind::kReleasePod:
        pods_.at(action.name)["metadata"].erase("finalizers");
        return "release " + action.place.Name();
      case Action::Kind::kDeleteJob:
        break;
    }
    return "delete the job";
  }

  int uids_ = 0;
};

TEST_F(ReconcilerTest, StartsAJobAndThenWritesNothing) {
  EXPECT_THAT(Pass(), ElementsAre("set up", "create coordinator-0", "create ps-0",
                                  "create worker-0", "create worker-1"));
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
      {R"({"reason": "Evicted"})", R"({"reason": "OutOfcpu", "containerStatuses": null})",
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
  EXPECT_THAT(Pass(), ElementsAre("create coordinator-0", "create worker-0", "create worker-1"));
}

TEST_F(ReconcilerTest, AJobThatNeedsServersKeepsOne) {
  RunUntilTraining();
  spec()["parameterServers"]["replicas"] = 0;
  EXPECT_THAT(Pass(), IsEmpty());
  spec().erase("parameterServers");
  EXPECT_THAT(Pass(), IsEmpty());
}

TEST_F(ReconcilerTest, LearnsTheStrategyFromACoordinatorThatItNeverHeard) {
  Pass();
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
  EXPECT_THAT(Pass(), ElementsAre("delete ps-0", "delete worker-0", "delete worker-1",
                                  "release coordinator-0"));
  Reap();
  EXPECT_THAT(Pass(), ElementsAre("create coordinator-0", "create ps-0", "create worker-0",
                                  "create worker-1"));
  EXPECT_EQ(restarts(), 0);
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
  EXPECT_THAT(Pass(), ElementsAre("delete coordinator-0", "release coordinator-0"));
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
  EXPECT_THAT(Pass(), ElementsAre("release coordinator-0"));
  EXPECT_EQ(Status("weightsDigest"), "ab");
  now_ = wake_at_;
  EXPECT_THAT(Pass(), ElementsAre("delete ps-0", "delete worker-1"));
  pods_.clear();
  EXPECT_THAT(Pass(), IsEmpty());
  EXPECT_THAT(events_, ElementsAre("Starting", "Running", "Succeeded"));
  now_ = wake_at_;
  EXPECT_THAT(Pass(), ElementsAre("delete the job"));
}

TEST_F(ReconcilerTest, ASuccessIsSeenInAPodThatIsBeingCollected) {
  RunUntilTraining();
  Evict(Exit("coordinator-0", 0, kSuccess));
  std::erase_if(pods_, [](const auto& entry) { return !Pod::Decode(entry.second).held; });
  EXPECT_THAT(Pass(), ElementsAre("release coordinator-0"));
  EXPECT_EQ(Status("state"), "Succeeded");
}

TEST_F(ReconcilerTest, ALeavingCoordinatorsLastCheckpointIsRecordedBeforeItsPodGoes) {
  RunUntilTraining();
  spec()["suspend"] = true;
  Pass();
  hearing_ = {};
  for (auto& [name, pod] : pods_) {
    if (Pod::Decode(pod).held) Terminate(pod, 130, R"({"state": "Stopping", "checkpointStep": 4})");
  }
  EXPECT_THAT(Pass(), Contains("release coordinator-0"));
  EXPECT_EQ(job_["status"]["checkpointStep"], 4);
}

TEST_F(ReconcilerTest, AnExitWithoutAReportIsNoSuccess) {
  RunUntilTraining();
  Exit("coordinator-0", 0);
  EXPECT_THAT(Pass(), Contains("create coordinator-0"));
}

TEST_F(ReconcilerTest, ARefusalIsShownAndTriedAgainInTime) {
  set_up_ = true;
  refusals_[pb::ROLE_WORKER] = {absl::PermissionDeniedError("exceeded quota"),
                                now_ + absl::Seconds(7)};
  EXPECT_THAT(Pass(), ElementsAre("create coordinator-0", "create ps-0"));
  EXPECT_THAT(Status("message"), testing::StartsWith("exceeded quota"));
  now_ = wake_at_;
  EXPECT_THAT(Pass(), ElementsAre("create worker-0", "create worker-1"));
}

TEST_F(ReconcilerTest, AnImageThatKeepsFailingToPullIsOneEvent) {
  Pass();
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
  refusals_[pb::ROLE_WORKER] = {absl::InvalidArgumentError("no such field"), now_};
  Pass();
  EXPECT_EQ(Status("state"), "Running");
  job_ = fresh;
  hearing_ = {};
  Pass();
  EXPECT_EQ(Status("state"), "Failed");
}

TEST_F(ReconcilerTest, ADeletedJobsCoordinatorIsLetGo) {
  RunUntilTraining();
  job_["metadata"]["uid"] = "another job of the same name";
  job_.erase("status");
  EXPECT_THAT(Pass(), ElementsAre("create coordinator-0", "create ps-0", "create worker-0",
                                  "create worker-1", "release coordinator-0"));
}

}  // namespace
}  // namespace paceline::kube
