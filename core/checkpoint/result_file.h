// result.json: how a job ended.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "core/checkpoint/file_names.h"
#include "core/checkpoint/file_system.h"
#include "proto/storage.pb.h"

namespace paceline {

absl::Status WriteResult(FileSystem& files, const std::string& root, const pb::Result& result);

// NotFound if there is none, and DataLoss if it is damaged. A metric that is null is NaN.
absl::StatusOr<pb::Result> ReadResult(FileSystem& files, const std::string& root);

}  // namespace paceline
