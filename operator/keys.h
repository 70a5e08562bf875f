// The operator's own certificate authorities, which all its replicas share.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "io/tls/authority.h"
#include "operator/kube/client.h"

namespace paceline::kube {

// What the certificate of each replica names, beside the Service of the job API.
inline constexpr const char* kOperatorServerName = "paceline-operator";

struct OperatorKeys {
  // Certifies the operator alone.
  Authority own;
  // Endorses each job's authority, so that Prometheus needs one certificate for all jobs. A job can
  // certify any name, so this one vouches for nothing else.
  Authority of_jobs;
  // The tokens of the pods that serve files follow from it.
  Token of_file_pods;
};

// Derives them from the Secret `name`, which the first replica makes, and publishes their
// certificates in the ConfigMap of that name, as ca.crt and jobs.crt.
absl::StatusOr<OperatorKeys> ShareKeys(Client& client, const std::string& ns,
                                       const std::string& name);

}  // namespace paceline::kube
