// The ways in which pods are ended and let go of. Each adds to a decision, unless it is needless.
#pragma once

#include "operator/reconcile/reconciler.h"

namespace paceline::kube {

class PodActions {
 public:
  PodActions(const Situation& situation, Decision& decision)
      : situation_(situation), decision_(decision) {}

  // If not, the job is looked at again then.
  bool HasCome(absl::Time time);
  // Past its grace period, or with its node lost, it is taken for dead. Should it wake, it is
  // fenced.
  bool MayStillRun(const Pod& pod);

  void Add(Action::Kind kind, const Pod& pod, std::optional<int64_t> grace_seconds = std::nullopt);
  void Delete(const Pod& pod);
  // These two take a running coordinator of `all` first, since its last checkpoint needs the
  // others.
  void Drain(const Pods& pods, const Pods& all);
  // Ends them, but keeps those that have a log.
  void Stop(const Pods& pods, const Pods& all);
  // Sees a deletion through, for a pod of any job.
  void Tidy(const Pod& pod);

 private:
  // Those whose turn it is.
  Pods InTurn(const Pods& pods, const Pods& all);

  const Situation& situation_;
  Decision& decision_;
};

}  // namespace paceline::kube
