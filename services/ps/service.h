// `paceline ps`
#pragma once

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "services/options.h"

namespace paceline {

// An error means that it could not start.
absl::StatusOr<ExitStatus> RunServer(const MemberOptions& options);

}  // namespace paceline
