// Where the Kubernetes API server is, and who we are to it.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "io/http/client.h"

namespace paceline::kube {

struct Credentials {
  HttpClient::Options server;
  std::string token;
  std::string home = "default";  // The namespace of our pod, or of the kubeconfig's context.
  // Of what an `exec` plugin gave, which is not run again before then unless that is refused.
  std::optional<absl::Time> expires;
};

// Tries `kubeconfig` if it is not empty, then $KUBECONFIG, the pod's service account, and
// ~/.kube/config. Every call reads the files again, since tokens and certificates are rotated.
// An empty `context` is the current one.
absl::StatusOr<Credentials> LoadCredentials(const std::string& kubeconfig,
                                            const std::string& context = "");
// Whether there is anything for that to try. It runs no plugin.
bool HasCredentials();

}  // namespace paceline::kube
