// The small commands that are clients of the job API. remote/ has the larger ones.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "cli/remote/api_client.h"
#include "cli/remote/follow.h"
#include "core/base/types.h"

namespace paceline {

absl::StatusOr<ExitStatus> ListJobs(const ClusterAddress& cluster, bool all_namespaces, bool json);
absl::StatusOr<ExitStatus> PrintJobStatus(const ClusterAddress& cluster, const std::string& name);
absl::StatusOr<ExitStatus> PrintLogs(const ClusterAddress& cluster, const std::string& name,
                                     const LogQuery& query);
absl::StatusOr<ExitStatus> SetWorkers(const ClusterAddress& cluster, const std::string& name,
                                      uint32_t workers);
absl::StatusOr<ExitStatus> SetSuspended(const ClusterAddress& cluster, const std::string& name,
                                        bool suspended);
absl::StatusOr<ExitStatus> DeleteJob(const ClusterAddress& cluster, const std::string& name);

}  // namespace paceline
