// `paceline page`.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "cli/remote/api_client.h"
#include "core/base/types.h"

namespace paceline {

// Serves a cluster job's live page on loopback, from whichever pod is its coordinator, until the
// job has ended. `port` is 0 for any free one.
absl::StatusOr<ExitStatus> ServeLivePage(const ClusterAddress& cluster, const std::string& name,
                                         uint16_t port);

}  // namespace paceline
