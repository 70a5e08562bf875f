#include "cli/output_file.h"

#include <fmt/core.h>

#include <filesystem>
#include <system_error>

namespace paceline {

absl::Status CheckOutput(const std::string& path, std::string_view kind, bool is_of_the_kind) {
  std::error_code error;
  const bool is_free =
      !std::filesystem::exists(path, error) || std::filesystem::file_size(path, error) == 0;
  if (is_free || is_of_the_kind) return absl::OkStatus();
  return absl::FailedPreconditionError(fmt::format(
      "cannot write {}: it exists, and is not {}. Give another -o, or move it away", path, kind));
}

}  // namespace paceline
