// The pods that a job needs all at once, as Kueue and gang schedulers are told of them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "operator/kube/json.h"
#include "operator/kube/resources.h"
#include "operator/reconcile/objects.h"

namespace paceline::kube {

struct Gang {
  [[nodiscard]] bool Has(Place place) const { return place.index < sizes.at(place.role); }
  [[nodiscard]] uint32_t size() const;
  // Something other than the operator decides when it has room.
  [[nodiscard]] bool is_delegated() const { return !queue.empty() || !scheduler.empty(); }

  // Adds what any of the job's pods needs for that.
  void Enrol(Place place, Json& pod) const;
  // Null without a gang scheduler.
  [[nodiscard]] const Resource* group_kind() const;
  // Of the PodGroup. `pods` has one of each role.
  [[nodiscard]] Json GroupSpec(const std::map<pb::Role, Json>& pods) const;

  std::map<pb::Role, uint32_t> sizes;
  // Of the PodGroup, which can be edited, and of Kueue's group, which takes a new name for that.
  std::string group_name;
  std::string workload_name;
  std::string queue;           // Kueue's, or empty.
  std::string scheduler;       // As in Defaults.
  std::string scheduler_name;  // Likewise.
  std::string volcano_queue;
};

}  // namespace paceline::kube
