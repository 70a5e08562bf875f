// Joins the reconciler to the cluster: gathers each job's situation, and carries out the decision.
//
// Every replica keeps its caches filled, and only the leader acts. A pass ends when the caches show
// its own writes, so the next one never misses a pod that has just been made.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "operator/control/cache.h"
#include "operator/control/metrics.h"
#include "operator/control/prober.h"
#include "operator/control/work_queue.h"
#include "operator/reconcile/reconciler.h"

namespace paceline::kube {

class Controller {
 public:
  struct Options {
    std::string ns;  // Empty for all.
    Defaults defaults;
    std::function<bool()> leading;
    std::stop_token stop;
  };

  // Its threads run until the stop, which must come before its destruction.
  Controller(Client& watcher, Client& writer, Metrics& metrics, Options options);

  // Any thread may call these.
  void ReconcileAll();
  [[nodiscard]] bool ready() const;
  [[nodiscard]] Metrics::Readings Readings() const;

 private:
  // What is not worth a write, since a new leader soon finds it out again.
  struct Notes {
    std::string drawn_from;
    absl::StatusOr<Blueprint> blueprint;
    std::map<pb::Role, Refusal> refusals;
    std::map<pb::Role, int> refusals_in_a_row;
  };

  void Work();
  absl::Status Pass(const JobKey& key);
  // Null for a job that needs none. Only the worker that has the job may use them.
  Notes* NotesFor(const JobKey& key, const Job* job);
  // Returns the job's new version.
  absl::StatusOr<std::string> WriteStatus(const Job& job, const pb::TrainingJobStatus& status);
  void PostEvent(const Job& job, const Event& event);
  absl::Status Act(const JobKey& key, const std::vector<Action>& actions,
                   const std::string& version, Notes* notes);
  absl::Status Create(const JobKey& key, const Action& action, const Blueprint& blueprint);
  absl::Status Remove(const JobKey& key, const Action& action, const std::string& version);
  absl::Status AwaitWrite(const Reflector& reflector, const absl::StatusOr<Json>& written) const;

  Client& writer_;
  Metrics& metrics_;
  Options options_;
  WorkQueue queue_;
  Cache<Job> jobs_;
  Cache<Pod> pods_;
  Cache<Service> services_;
  Prober prober_;

  std::mutex mutex_;
  std::map<JobKey, Notes> notes_;  // Guarded by mutex_.

  std::vector<std::jthread> threads_;
};

}  // namespace paceline::kube
