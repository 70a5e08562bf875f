// A kubeconfig's `exec`: a program, such as a cloud's own, that prints credentials.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "operator/kube/credentials.h"
#include "operator/kube/json.h"

namespace paceline::kube {

// Adds what it prints to `credentials`, which must have the cluster's address. `folder` is the
// kubeconfig's. No error holds any of its output.
absl::Status RunExecPlugin(const Json& exec, const Json& cluster,
                           const std::filesystem::path& folder, Credentials& credentials);

}  // namespace paceline::kube
