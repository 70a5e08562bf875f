// `paceline files`: serves a job's results from its claim, in a pod that is made for that. Callers
// need TLS and the token in $PACELINE_TOKEN.
//
//   GET /files                 {"result.json": 312, ...}
//   GET /files/NAME?offset=N   One piece
//   DELETE /files              Removes the job's directory, if the claim is mounted for writing
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/types.h"

namespace paceline::kube {

// Returns on SIGTERM, or once nobody has called for a minute.
absl::StatusOr<ExitStatus> ServeFiles(const std::string& directory, uint16_t port);

}  // namespace paceline::kube
