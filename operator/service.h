// `paceline operator`
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "operator/defaults.h"

namespace paceline::kube {

struct OperatorOptions {
  std::string kubeconfig;
  std::string ns;  // Empty for all.
  Defaults defaults;
  std::string lease_name = "paceline";
  std::string lease_ns;  // By default, the operator's own.

  std::string host = "127.0.0.1";
  uint16_t http_port = 0;
  std::optional<uint16_t> api_port;
  // Whether its ports refuse plain HTTP from other hosts.
  bool requires_tls = true;
  std::vector<std::string> tls_names;  // Further names of the job API.
  // For the job API, in place of a certificate of the operator's own making.
  std::string tls_certificate_file;
  std::string tls_key_file;
};

// Runs until SIGTERM or SIGINT. An error means that it could not start.
absl::StatusOr<ExitStatus> RunOperator(const OperatorOptions& options);

}  // namespace paceline::kube
