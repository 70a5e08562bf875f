// `paceline worker`
#pragma once

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "services/options.h"

namespace paceline {

// An error means that it could not start.
absl::StatusOr<ExitStatus> RunWorker(const MemberOptions& options, const WorkerOptions& own);

}  // namespace paceline
