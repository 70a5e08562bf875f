// Joins the reconciler to the cluster: gathers each job's situation, and has the decision carried
// out. Every replica keeps its caches filled, and only the leader acts.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "operator/control/actor.h"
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
    Authority endorser;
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
  // What the leader keeps of an unfinished job between passes.
  struct Notes {
    std::string uid;
    int64_t generation = 0;
    std::string drawn_from;
    Time draw_again_at = kNever;
    std::optional<Blueprint> blueprint;  // The last that was good.
    absl::Status problem;
    Creations creations;
  };

  void Work();
  absl::Status Pass(const JobKey& key);
  // Null for a job that needs none. Only the worker that has the job may use them.
  Notes* NotesFor(const JobKey& key, const Job* job);
  absl::Status Redraw(const Job& job, const Pods& pods, Notes& notes);
  void Create(const Situation& situation, const Decision& decision, Notes& notes);
  void OnPodGone(const std::shared_ptr<const Pod>& pod);
  std::shared_ptr<const Pod> TakeDeparted(const JobKey& key);

  Metrics& metrics_;
  Options options_;
  WorkQueue queue_;
  Cache<Job> jobs_;
  Cache<Pod> pods_;
  Cache<Child> services_;
  Cache<Child> claims_;
  Actor actor_;
  Prober prober_;

  std::mutex mutex_;
  std::map<JobKey, Notes> notes_;                          // Guarded by mutex_.
  std::map<JobKey, std::shared_ptr<const Pod>> departed_;  // Likewise.

  std::vector<std::jthread> threads_;
};

}  // namespace paceline::kube
