// The operator's own settings, for whatever a job leaves out.
#pragma once

#include <string>
#include <vector>

namespace paceline::kube {

struct Defaults {
  std::string image;
  std::string image_pull_policy;
  std::vector<std::string> image_pull_secrets;
  std::string storage_size = "10Gi";
  std::string storage_class;
};

}  // namespace paceline::kube
