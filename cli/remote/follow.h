// Follows a job on a cluster, or one of its logs, to its end.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "cli/remote/api_client.h"

namespace paceline {

struct LogQuery {
  std::string role = "coordinator";
  uint32_t index = 0;
  std::optional<uint32_t> lines;
  bool follows = false;
};

// "150/300"
std::string ProgressOf(const kube::Json& status);

// Writes its progress to the standard error, and its chief's prints to the standard output.
// Returns its last status.
absl::StatusOr<kube::Json> FollowJob(ApiClient& api, const std::string& name);
absl::Status PrintLog(ApiClient& api, const std::string& name, const LogQuery& query);

}  // namespace paceline
