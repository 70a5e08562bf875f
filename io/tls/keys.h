// What a process needs to speak TLS.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace paceline {

// PEM.
struct TlsKeys {
  std::string certificate;  // Followed by any that lead from it to an authority.
  std::string key;
  std::string authority;  // That peers' certificates must come from.
  // What peers' certificates must name. If empty, the host that was dialled.
  std::string server_name;

  // Reads each file whose path is not empty.
  static absl::StatusOr<TlsKeys> Load(const TlsKeys& paths);
};

}  // namespace paceline
