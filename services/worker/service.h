// `paceline worker`
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "core/types.h"
#include "services/options.h"

namespace paceline {

// Trainers write to trainer-<index>.log in `log_directory`, or if that is empty, where the worker
// does. An error means that it could not start.
absl::StatusOr<ExitStatus> RunWorker(const MemberOptions& options,
                                     const std::string& log_directory);

}  // namespace paceline
