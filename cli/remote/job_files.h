// `paceline fetch` and `paceline delete --files`, for a job's files on a claim or under a URL.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "cli/remote/api_client.h"
#include "core/base/types.h"

namespace paceline {

struct FilesOfJob {
  std::string name;   // Or the URL of its files.
  std::string claim;  // Empty for the job's own, or the last that a job of that name has left.
};

// `status` is the job's, or null if that has been deleted.
absl::Status FetchWith(ApiClient& api, FilesOfJob files, const kube::Json& status,
                       const std::string& out);
absl::StatusOr<ExitStatus> Fetch(const ClusterAddress& cluster, const FilesOfJob& files,
                                 const std::string& out);
absl::StatusOr<ExitStatus> DeleteJobAndFiles(const ClusterAddress& cluster,
                                             const FilesOfJob& files);

}  // namespace paceline
