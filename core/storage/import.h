// Weights that a user points at: for `initFrom` and `paceline export`.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/storage/safetensors.h"
#include "core/types.h"

namespace paceline {

// `path` is a safetensors file or a checkpoint's directory.
absl::StatusOr<StoredWeights> OpenWeights(FileSystem& files, const std::string& path);

// Stored weights, as they lie in a model's flat array.
class Import {
 public:
  // Fails with FailedPrecondition, naming the difference, unless they are exactly the model's
  // exported tensors. Of a tied one, any name will do.
  static absl::StatusOr<Import> Match(const StoredWeights& weights, const pb::Declaration& model);

  // Replaces those tensors within a part of the array.
  [[nodiscard]] absl::Status Overlay(uint64_t first_float, std::span<std::byte> weights) const;

 private:
  struct Piece {
    Range bytes;      // In the array.
    uint64_t offset;  // In the file.
  };

  std::shared_ptr<File> file_;
  std::vector<Piece> pieces_;
};

}  // namespace paceline
