// `paceline verify` and `paceline diff`. They only read.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "core/base/types.h"

namespace paceline {

absl::StatusOr<ExitStatus> Verify(const std::string& directory, bool json);
absl::StatusOr<ExitStatus> Diff(const std::string& first, const std::string& second, bool json);

}  // namespace paceline
