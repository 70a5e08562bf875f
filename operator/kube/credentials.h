// Where the Kubernetes API server is, and who we are to it.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "io/http/client.h"

namespace paceline::kube {

struct Credentials {
  HttpClient::Options server;
  std::string token;
  std::string home = "default";  // The namespace of our pod, or of the kubeconfig's context.
};

// Tries `kubeconfig` if it is not empty, then $KUBECONFIG, the pod's service account, and
// ~/.kube/config. Every call reads the files again, since tokens and certificates are rotated.
absl::StatusOr<Credentials> LoadCredentials(const std::string& kubeconfig);

}  // namespace paceline::kube
