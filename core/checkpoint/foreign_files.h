// Keeps a job from destroying files that are not its own. Nothing here changes anything.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/checkpoint/file_system.h"

namespace paceline {

// Whether a job has claimed the directory, or has left checkpoints there.
bool HoldsAJob(FileSystem& files, const std::string& root);

// Fails with FailedPrecondition if one of these names in `root` has any content.
absl::Status CheckNamesAreFree(FileSystem& files, const std::string& root,
                               std::initializer_list<std::string_view> names);

// The same for all that a coordinator may replace or delete, unless `root` holds a job.
absl::Status CheckNoForeignFiles(FileSystem& files, const std::string& root);

}  // namespace paceline
