// `paceline submit`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "cli/job_file.h"
#include "cli/remote/api_client.h"
#include "core/base/types.h"

namespace paceline {

struct SubmitOptions {
  std::string name;
  std::string image;  // Of the workers.
  std::optional<uint32_t> gpus;
  std::string folder;
  std::string requirements;
  bool waits = false;
  std::string out;  // Implies `waits`.
};

// Sends nothing until all that can be checked here has been. If it waits, it ends as the job does.
absl::StatusOr<ExitStatus> SubmitJob(ClusterAddress cluster, JobFlags flags,
                                     const SubmitOptions& options);

}  // namespace paceline
