// `paceline inspect` and `paceline export`. They only read the job's directory, so it may be
// running.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/types.h"

namespace paceline {

// Checks and lists the checkpoints of a job's directory, or one checkpoint. Failed means damage.
absl::StatusOr<ExitStatus> Inspect(const std::string& directory, bool json);

// Without a step, takes the newest checkpoint that is whole.
absl::StatusOr<ExitStatus> Export(const std::string& directory, std::optional<uint64_t> step,
                                  const std::string& output);

}  // namespace paceline
