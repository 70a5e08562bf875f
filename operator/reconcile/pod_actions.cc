#include "operator/reconcile/pod_actions.h"

#include <algorithm>

namespace paceline::kube {
namespace {

using Kind = Action::Kind;

// For a living kubelet to say that it has killed a pod.
constexpr absl::Duration kTimeToConfirm = absl::Seconds(10);
constexpr absl::Duration kPatienceWithFilePods = absl::Minutes(15);

}  // namespace

bool PodActions::HasCome(absl::Time time) {
  if (time > situation_.now) decision_.wake_at = std::min(decision_.wake_at, time);
  return time <= situation_.now;
}

bool PodActions::MayStillRun(const Pod& pod) {
  return !pod.exit && !pod.lost && (!pod.gone_by || !HasCome(*pod.gone_by));
}

void PodActions::Add(Kind kind, const Pod& pod, std::optional<int64_t> grace_seconds) {
  decision_.actions.push_back({kind, pod.place, pod.name, pod.uid, grace_seconds});
}

void PodActions::Delete(const Pod& pod) {
  if (pod.frozen && pod.grace_seconds > 1) return Add(Kind::kDeletePod, pod, 1);
  if (pod.gone_by) return;
  const bool coordinates = pod.place == Place() && pod.running;
  // Probes stop with a deletion, so nothing else would end a coordinator that is frozen.
  if (coordinates && situation_.coordinator.silent) {
    return Add(Kind::kDeletePod, pod, std::min(pod.grace_seconds, kUsualGraceSeconds));
  }
  const bool needs_longer = coordinates && pod.grace_seconds == kUsualGraceSeconds;
  Add(Kind::kDeletePod, pod, needs_longer ? std::optional(kCheckpointGraceSeconds) : std::nullopt);
}

void PodActions::Drain(const Pods& pods, const Pods& all) {
  for (const auto& pod : InTurn(pods, all)) Delete(*pod);
}

void PodActions::Stop(const Pods& pods, const Pods& all) {
  for (const auto& pod : InTurn(pods, all)) {
    if (pod->settled || pod->gone_by) continue;
    const bool has_log = pod->running || pod->exit;
    // A sidecar would sit out the grace period that was meant for a checkpoint.
    const bool lingers = pod->stopping && pod->exit &&
                         HasCome(pod->exit->time + 2 * absl::Seconds(kUsualGraceSeconds));
    if (!has_log || lingers) {
      Delete(*pod);
    } else if (!pod->stopping) {
      Add(Kind::kStopPod, *pod);
    }
  }
}

void PodActions::Tidy(const Pod& pod) {
  // It would keep its claim from being deleted. Whoever made it gets some time to see its end.
  if (pod.serves_files && !pod.gone_by) {
    if (pod.exit ? HasCome(pod.exit->time + kTimeToConfirm)
                 : !pod.running && HasCome(pod.created + kPatienceWithFilePods)) {
      Add(Kind::kDeletePod, pod);
    }
  }
  if (pod.gone_by && pod.grace_seconds > 0) {
    if (pod.lost || HasCome(*pod.gone_by + kTimeToConfirm)) {
      // Until the pod is gone, it counts against quotas and keeps its volume attached.
      Add(Kind::kDeletePod, pod, 0);
    } else if (!pod.running && !pod.settled && pod.grace_seconds == kCheckpointGraceSeconds) {
      Add(Kind::kDeletePod, pod, kUsualGraceSeconds);
    }
  }
  // Kueue keeps a group's pod, and the group's quota, until it sees a replacement. There may be
  // none.
  const bool is_over = !pod.in_kueue_group || (pod.gone_by && !MayStillRun(pod));
  if (!pod.finalizers.empty() && is_over) Add(Kind::kReleasePod, pod);
}

Pods PodActions::InTurn(const Pods& pods, const Pods& all) {
  const auto coordinates = [&](const auto& pod) {
    return pod->place == Place() && pod->running && MayStillRun(*pod);
  };
  Pods due = pods;
  if (std::ranges::any_of(all, coordinates)) {
    std::erase_if(due, [](const auto& pod) { return pod->place != Place(); });
  }
  return due;
}

}  // namespace paceline::kube
