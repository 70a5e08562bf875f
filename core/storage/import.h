// Weights that a user points at: for `initFrom` and `paceline export`.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "core/storage/checkpoint.h"
#include "core/storage/safetensors.h"

namespace paceline {

// `path` is a safetensors file or a checkpoint's directory.
absl::StatusOr<StoredWeights> OpenWeights(FileSystem& files, const std::string& path);

// Writes `weights` as the one array of a checkpoint of this model. Fails with FailedPrecondition,
// naming the difference, unless they have exactly its tensors.
absl::Status ImportWeights(const StoredWeights& weights, const pb::Declaration& model,
                           CheckpointWriter& out);

}  // namespace paceline
