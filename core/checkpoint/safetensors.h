// Models in the safetensors format, read and written a piece at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "core/checkpoint/file_system.h"
#include "proto/model.pb.h"

namespace paceline {

// Named tensors, somewhere in files.
struct StoredWeights {
  struct Tensor {
    pb::TensorInfo info;
    uint64_t offset = 0;  // In bytes.
    uint64_t stride = 0;  // From one row of a table to the next, unless they are side by side.
    std::shared_ptr<File> file;
  };
  std::string path;  // For messages.
  std::vector<Tensor> tensors;
};

// Reads those entries of the tensor's first dimension, and leaves them `stride` bytes apart.
absl::Status ReadRows(const StoredWeights::Tensor& tensor, Range rows, std::byte* out,
                      uint64_t stride);

// Reads the header alone. Fails with InvalidArgument unless every tensor lies within the file.
absl::StatusOr<StoredWeights> ReadSafetensors(std::shared_ptr<File> file);

// Replaces `path` atomically, and returns the file's SHA-256 in hex. The bytes depend only on the
// tensors' names, types, shapes and values.
absl::StatusOr<std::string> WriteSafetensors(StoredWeights weights, FileSystem& files,
                                             const std::string& path);

// The SHA-256 of a whole file, in hex.
absl::StatusOr<std::string> DigestOf(File& file);

// The names of the trained tensors that hold a NaN or an infinity.
absl::StatusOr<std::vector<std::string>> FindNonFinite(const StoredWeights& weights);

}  // namespace paceline
