// Carries out decisions. Each call returns when the caches show its writes, so the next pass never
// misses a pod that has just been made. Any thread may call it, one at a time for each job.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "io/tls/authority.h"
#include "operator/kube/reflector.h"
#include "operator/reconcile/reconciler.h"

namespace paceline::kube {

// What has come of creating a job's objects. It is not worth a write, since a new leader soon finds
// it out again.
struct Creations {
  std::optional<JobKeys> new_keys;
  std::map<const Resource*, Json> applied;
  std::map<Lot, Refusal> refusals;
  std::map<Lot, int> refusals_in_a_row;
};

class Actor {
 public:
  struct Reflectors {
    const Reflector& jobs;
    const Reflector& pods;
    const Reflector& services;
    const Reflector& claims;
  };

  // `endorser` vouches for each job's authority.
  Actor(Client& client, Reflectors reflectors, Authority endorser, std::stop_token stop);

  // Returns the job's new version.
  absl::StatusOr<std::string> WriteStatus(const Job& job, const pb::TrainingJobStatus& status);
  void PostEvent(const Job& job, const Event& event);
  // `job` is null once it is deleted, and otherwise now has that version.
  absl::Status Act(const JobKey& key, const Job* job, const std::string& version,
                   const Action& action);

  // The versions that a pod which is `resolved` has installed.
  absl::StatusOr<std::string> ReadPins(const Pod& pod);

  absl::Status SetUpJob(const Job& job, const Blueprint& blueprint, const SetUp& set_up,
                        Creations& creations);
  absl::Status CreatePod(const Job& job, const Blueprint& blueprint, const NewPod& pod);
  // Makes up to `most`, but none unless the quotas have room for all. An error may leave some.
  absl::Status CreateTogether(const Job& job, const Blueprint& blueprint,
                              const std::vector<NewPod>& pods, size_t most);
  // Why the API server would refuse the blueprint's pods even if there were room for them.
  absl::Status TryOut(const Job& job, const Blueprint& blueprint);

 private:
  absl::StatusOr<Json> TryPod(const Job& job, const Blueprint& blueprint, pb::Role role);
  absl::Status Await(const Reflector& reflector, const absl::StatusOr<Json>& written) const;

  Client& client_;
  Reflectors reflectors_;
  Authority endorser_;
  std::stop_token stop_;
  // By a hash of the namespace. Gangs take turns, so that two do not each get a part of a quota.
  std::array<std::mutex, 64> turns_;
};

}  // namespace paceline::kube
