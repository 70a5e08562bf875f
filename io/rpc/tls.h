// The keys with which a job's gRPC connections are encrypted.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace paceline {

// PEM, or all empty for no TLS.
struct Tls {
  std::string certificate;
  std::string key;
  std::string authority;  // That peers' certificates must come from.

  // Reads each file whose path is not empty.
  static absl::StatusOr<Tls> Load(const Tls& paths);

  [[nodiscard]] bool enabled() const { return !authority.empty(); }
};

}  // namespace paceline
