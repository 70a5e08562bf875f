// The commands that are clients of the operator's REST job API.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "core/spec/job_spec.h"

namespace paceline {

inline constexpr const char* kServerVariable = "PACELINE_SERVER";
inline constexpr const char* kApiTokenVariable = "PACELINE_API_TOKEN";
inline constexpr const char* kApiAuthorityVariable = "PACELINE_API_CA";

struct ClusterAddress {
  std::string server;
  std::string ns;
  std::string token_file;
  std::string tls_authority_file;
};

struct LogQuery {
  std::string role = "coordinator";
  uint32_t index = 0;
  std::optional<uint32_t> lines;
};

// With `wait`, follows the job and ends as it does.
absl::StatusOr<ExitStatus> SubmitJob(ClusterAddress cluster, const JobFile& file, bool wait);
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
