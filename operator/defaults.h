// The operator's own settings, for whatever a job leaves out.
#pragma once

#include <string>
#include <vector>

namespace paceline::kube {

inline constexpr const char* kVolcano = "volcano";
inline constexpr const char* kSchedulerPlugins = "scheduler-plugins";

struct Defaults {
  std::string image;
  std::string image_pull_policy;
  std::vector<std::string> image_pull_secrets;
  std::string storage_size = "10Gi";
  std::string storage_class;

  std::string gang_scheduler;  // kVolcano, kSchedulerPlugins or empty.
  std::string scheduler_name;  // Its name in a pod, if that is not the usual one.

  bool network_policy = true;
  std::string operator_ns;
  std::string metrics_from = "[]";  // A NetworkPolicy's list of peers, in JSON.
};

}  // namespace paceline::kube
