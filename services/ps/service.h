// `paceline ps`
#pragma once

#include "absl/status/statusor.h"
#include "core/types.h"
#include "services/options.h"

namespace paceline {

// An error means that it could not start.
absl::StatusOr<ExitStatus> RunServer(const MemberOptions& options);

}  // namespace paceline
