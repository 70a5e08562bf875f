// Keeps a command's `-o` from destroying a file of another kind than it writes.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace paceline {

// Fails with FailedPrecondition if `path` exists and has content, unless it `is_of_the_kind`.
absl::Status CheckOutput(const std::string& path, std::string_view kind, bool is_of_the_kind);

}  // namespace paceline
