// `paceline profile`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/types.h"

namespace paceline {

struct ProfileOptions {
  std::optional<uint32_t> record;  // This many steps of the running job, first.
  std::optional<uint64_t> step;
  std::string output;
  bool json = false;
};

absl::StatusOr<ExitStatus> Profile(const std::string& directory, const ProfileOptions& options);

}  // namespace paceline
