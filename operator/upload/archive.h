// A folder as a gzipped tar file. The same files give the same bytes, whoever owns them and
// whenever they were written.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "operator/upload/folder.h"

namespace paceline::kube {

// Past the limits of pieces.h, the error names the largest files.
absl::StatusOr<std::string> PackArchive(const FolderEntries& entries);

// Nothing is written outside `folder`, which must be empty.
absl::Status UnpackArchive(const std::string& archive_path, const std::string& folder);

}  // namespace paceline::kube
