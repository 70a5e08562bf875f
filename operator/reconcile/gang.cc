#include "operator/reconcile/gang.h"

#include "core/runtime/identity.h"
#include "operator/defaults.h"
#include "operator/reconcile/quota.h"

namespace paceline::kube {

uint32_t Gang::size() const {
  uint32_t pods = 0;
  for (const auto& [role, count] : sizes) pods += count;
  return pods;
}

void Gang::Enrol(Place place, Json& pod) const {
  Json& labels = pod["metadata"]["labels"];
  Json& annotations = pod["metadata"]["annotations"];
  labels.erase(kQueueLabel);
  if (!queue.empty()) labels[kQueueLabel] = queue;
  // Kueue deletes pods beyond a group's count, and preempts a group as a whole. So the other
  // workers are queued alone.
  if (!queue.empty() && Has(place)) {
    labels[kKueueGroupLabel] = workload_name;
    annotations["kueue.x-k8s.io/pod-group-total-count"] = std::to_string(size());
  }
  if (scheduler.empty()) return;
  const char* usual_name = scheduler == kVolcano ? "volcano" : "scheduler-plugins-scheduler";
  pod["spec"].emplace("schedulerName", scheduler_name.empty() ? usual_name : scheduler_name);
  if (scheduler == kVolcano) {
    annotations["scheduling.k8s.io/group-name"] = group_name;
    annotations["volcano.sh/task-spec"] = RoleName(place.role);
  } else {
    labels["scheduling.x-k8s.io/pod-group"] = group_name;
  }
}

const Resource* Gang::group_kind() const {
  if (scheduler.empty()) return nullptr;
  return scheduler == kVolcano ? &kVolcanoGroups : &kCoschedulingGroups;
}

Json Gang::GroupSpec(const std::map<pb::Role, Json>& pods) const {
  Amounts requests;
  Json tasks;
  for (const auto& [role, count] : sizes) {
    if (count == 0) continue;
    tasks[std::string(RoleName(role))] = count;
    for (const auto& [name, amount] : AmountsOf(pods.at(role), "requests")) {
      requests[name] += count * amount;
    }
  }
  Json spec = {{"minMember", size()}};
  for (const auto& [name, amount] : requests) spec["minResources"][name] = Quantity(amount);
  if (scheduler != kVolcano) return spec;
  spec["minTaskMember"] = tasks;
  if (!volcano_queue.empty()) spec["queue"] = volcano_queue;
  const Json& priority = At(pods.at(pb::ROLE_WORKER), "spec", "priorityClassName");
  if (!priority.is_null()) spec["priorityClassName"] = priority;
  return spec;
}

}  // namespace paceline::kube
