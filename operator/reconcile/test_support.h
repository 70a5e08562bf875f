// One job in a cluster that does at once what it is asked. Only what a real one would store is kept
// from pass to pass, as JSON, so every pass is also a new operator's first.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/spec/json.h"
#include "operator/reconcile/reconciler.h"

namespace paceline::kube {

class JobInCluster : public testing::Test {
 protected:
  using Writes = std::vector<std::string>;

  Json& spec() { return job_["spec"]; }
  std::string Status(const char* field) { return TextAt(job_, "status", field); }
  int64_t restarts() { return *IntegerAt(job_, "status", "restarts"); }

  // Returns the writes, as in "create ps-0".
  Writes Pass(bool act = true) {
    const Job job = Job::Decode(job_);
    const auto blueprint = Blueprint::Draw(job, defaults_);
    Situation situation{.job = &job,
                        .blueprint = blueprint.ok() ? &*blueprint : nullptr,
                        .problem = blueprint.status(),
                        .departed = std::exchange(departed_, nullptr),
                        .new_keys = std::exchange(new_keys_, std::nullopt),
                        .coordinator = hearing_,
                        .pins = pins_,
                        .refusals = refusals_,
                        .now = now_};
    for (const auto& [name, pod] : pods_) {
      situation.pods.push_back(std::make_shared<Pod>(Pod::Decode(pod)));
    }
    if (!claim_.is_null()) situation.claim = std::make_shared<Child>(Child::Decode(claim_));

    const Decision decision = Reconcile(situation);
    wake_at_ = decision.wake_at;
    if (decision.status) {
      job_["status"] = ParseJson(ToJson(*decision.status));
      ++status_writes_;
    }
    for (const Event& event : decision.events) events_.push_back(event.reason);
    Writes writes;
    if (!act) return writes;
    for (const Action& action : decision.actions) writes.push_back(Apply(job, action));
    if (decision.set_up) Apply(*decision.set_up, *blueprint);
    for (const NewPod& pod : decision.new_pods) writes.push_back(Create(pod, *blueprint));
    return writes;
  }

  // The writes of several passes, between which pods are placed and reaped.
  Writes Settle() {
    Writes writes;
    for (int i = 0; i < 8; ++i) {
      for (std::string& write : Pass()) writes.push_back(std::move(write));
      Schedule();
      Reap();
    }
    return writes;
  }

  void RunUntilTraining() {
    Settle();
    for (auto& [name, pod] : pods_) Start(pod);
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
      if (pod["spec"]["hostname"] == process && !IsLeaving(pod)) return pod;
    }
    throw std::out_of_range("no pod for " + process);
  }

  Writes Processes() {
    Writes names;
    for (auto& [name, pod] : pods_) names.push_back(pod["spec"]["hostname"]);
    return names;
  }

  static bool IsLeaving(const Json& pod) { return pod["metadata"].contains("deletionTimestamp"); }

  void SetCondition(Json& pod, const char* type, const char* status,
                    const char* reason = "") const {
    Json& conditions = pod["status"]["conditions"];
    const Json& old = Find(conditions, "type", type);
    if (TextAt(old, "status") == status) return;
    Json kept = {{{"type", type},
                  {"status", status},
                  {"reason", reason},
                  {"lastTransitionTime", Timestamp(now_)}}};
    for (const Json& each : conditions) {
      if (each["type"] != type) kept.push_back(each);
    }
    conditions = kept;
  }

  static void SetMain(Json& pod, const Json& state) {
    pod["status"]["containerStatuses"] = Json::array({{{"name", "paceline"}, {"state", state}}});
  }

  void Start(Json& pod) const {
    SetMain(pod, {{"running", Json::object()}});
    SetCondition(pod, "Ready", "True");
  }

  Json& Exit(const std::string& process, int status, const std::string& words = "") {
    Json& pod = PodOf(process);
    Terminate(pod, status, words);
    return pod;
  }

  void Terminate(Json& pod, int status, const std::string& words = "") const {
    const std::string now = Timestamp(now_);
    SetMain(
        pod,
        {{"terminated",
          {{"exitCode", status}, {"message", words}, {"startedAt", now}, {"finishedAt", now}}}});
    pod["status"]["phase"] = status == 0 ? "Succeeded" : "Failed";
  }

  // The scheduler's part. There is room for `room_` pods.
  void Schedule() {
    int placed = 0;
    for (auto& [name, pod] : pods_) placed += pod["spec"].contains("nodeName") ? 1 : 0;
    for (auto& [name, pod] : pods_) {
      if (pod["spec"].contains("nodeName") || !At(pod, "spec", "schedulingGates").empty()) continue;
      const bool fits = placed++ < room_;
      if (fits) pod["spec"]["nodeName"] = "node-1";
      SetCondition(pod, "PodScheduled", fits ? "True" : "False", fits ? "" : "Unschedulable");
    }
  }

  // The kubelet's part in ending pods.
  void Reap() {
    for (auto& [name, json] : pods_) {
      const Pod pod = Pod::Decode(json);
      if ((pod.gone_by || pod.stopping) && !pod.exit) Terminate(json, 130);
    }
    std::erase_if(pods_, [](const auto& entry) {
      return IsLeaving(entry.second) && At(entry.second, "metadata", "finalizers").empty();
    });
  }

  void Evict(Json& pod, int64_t grace_seconds = 30) const {
    pod["metadata"]["deletionTimestamp"] = Timestamp(now_ + absl::Seconds(grace_seconds));
    pod["metadata"]["deletionGracePeriodSeconds"] = grace_seconds;
  }

  Json job_ = ParseJson(R"({
      "metadata": {"namespace": "ns", "name": "job", "uid": "u", "generation": 1},
      "spec": {"backoffLimit": 2, "workers": {"replicas": 2, "command": ["train"]},
               "parameterServers": {"replicas": 1}}})");
  std::string strategy_ = "ps";  // That the coordinator reports.
  Defaults defaults_{.image = "paceline:1"};
  int room_ = 100;
  std::map<std::string, Json> pods_;
  std::shared_ptr<const Pod> departed_;
  Json claim_;
  std::map<std::string, Json> specs_;  // Of its other objects, by kind.
  Hearing hearing_;
  std::optional<absl::StatusOr<std::string>> pins_;
  std::map<Lot, Refusal> refusals_;
  absl::Time now_ = absl::FromUnixSeconds(1'000'000);
  std::map<std::string, std::optional<int64_t>> graces_;  // Of each place's last deletion.
  absl::Time wake_at_;
  int status_writes_ = 0;
  std::vector<std::string> events_;

 private:
  std::string Apply(const Job& job, const Action& action) {
    const std::string process = " " + action.place.Name();
    switch (action.kind) {
      case Action::Kind::kDeletePod:
        Evict(pods_.at(action.name), action.grace_seconds.value_or(kUsualGraceSeconds));
        graces_[action.place.Name()] = action.grace_seconds;
        return (action.grace_seconds == 0 ? "force out" : "delete") + process;
      case Action::Kind::kStopPod:
        pods_.at(action.name)["spec"]["activeDeadlineSeconds"] = 1;
        return "stop" + process;
      case Action::Kind::kOpenGate:
        pods_.at(action.name)["spec"].erase("schedulingGates");
        return "open the gate";
      case Action::Kind::kReleasePod:
        pods_.at(action.name)["metadata"].erase("finalizers");
        return "release" + process;
      case Action::Kind::kEndGroup:
        pods_.at(action.name)["metadata"]["annotations"][kKueueRetriableAnnotation] = "false";
        return "end the group";
      case Action::Kind::kPinPod:
        pods_.at(action.name)["metadata"]["annotations"][kPinsAnnotation] = action.pins;
        return "pin" + process;
      case Action::Kind::kOwnClaim:
        claim_["metadata"]["ownerReferences"] = job.OwnerReferences();
        return "own the claim";
      case Action::Kind::kDisownClaim:
        claim_["metadata"].erase("ownerReferences");
        return "disown the claim";
      case Action::Kind::kShareClaim:
        return "share the claim";
      case Action::Kind::kDeleteJob:
        break;
    }
    return "delete the job";
  }

  void Apply(const kube::SetUp& set_up, const Blueprint& blueprint) {
    if (set_up.makes_keys) new_keys_ = {"secret", "authority"};
    if (set_up.makes_claim) claim_ = blueprint.MakeClaim();
    for (const auto& [resource, object] : set_up.manifests) specs_[resource->kind] = object["spec"];
  }

  std::string Create(const NewPod& pod, const Blueprint& blueprint) {
    EXPECT_FALSE(pods_.contains(pod.name));
    Json& made = pods_[pod.name] = blueprint.MakePod(pod.place, pod.name, now_);
    made["metadata"]["uid"] = std::to_string(++uids_);
    made["metadata"]["creationTimestamp"] = Timestamp(now_);
    return "create " + pod.place.Name();
  }

  std::optional<JobKeys> new_keys_;
  int uids_ = 0;
};

}  // namespace paceline::kube
