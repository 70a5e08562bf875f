// `paceline report`.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "core/checkpoint/file_system.h"

namespace paceline {

// An empty `output` means report.html in the directory. Damaged files make the exit status 1, but
// the report still shows what could be read.
absl::StatusOr<ExitStatus> WriteReport(const std::string& job, const std::string& output);

// Whether the file is a report, of this release or another.
bool IsReport(FileSystem& files, const std::string& path);

}  // namespace paceline
