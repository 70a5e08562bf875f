// Runs in the user's image, and readies it for the job's program. `paceline install` has
// filled the pod's volume by then. Each error says what the image lacks.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace paceline::kube {

// Sets the variables by which this process's children find the package and the requirements, and
// checks that `program` can run. Call it before any thread starts.
absl::Status EnterImage(const std::string& program);

struct RequirementsOptions {
  std::string program;  // Of the job's command.
  std::string file;
  bool awaits_pins = false;
};

// Becomes python/paceline/_pod/requirements.py, so it returns only an error.
absl::Status InstallRequirements(const RequirementsOptions& options);

}  // namespace paceline::kube
