// Weights that a user points at: for `initFrom` and `paceline export`.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "core/checkpoint/safetensors.h"
#include "core/model/contents.h"

namespace paceline {

// `path` is a safetensors file or a checkpoint's directory.
absl::StatusOr<StoredWeights> OpenWeights(FileSystem& files, const std::string& path);

// Stored weights, as they lie in a model's flat array and in its tables' records.
class Import {
 public:
  // Fails with FailedPrecondition, naming the difference, unless they are exactly the model's
  // exported tensors. Of a tied one, any name will do.
  static absl::StatusOr<Import> Match(const StoredWeights& weights, const pb::Declaration& model);

  // Replaces those tensors within a part of the array.
  [[nodiscard]] absl::Status Overlay(uint64_t first_float, std::span<std::byte> weights) const;

  // How many rows it has for the table that is that tensor, unless it has none to replace it with.
  [[nodiscard]] std::optional<uint64_t> Rows(uint32_t tensor) const;
  // Passes those on as records without optimizer state, in pieces.
  [[nodiscard]] absl::Status StreamRecords(
      const Section& section,
      const std::function<absl::Status(std::span<const std::byte>)>& consume) const;

 private:
  struct Table {
    StoredWeights::Tensor rows;
    std::optional<StoredWeights::Tensor> ids;
  };
  struct Source {
    Range floats;  // In the array.
    StoredWeights::Tensor tensor;
    bool widens = false;  // To master weights.
  };

  std::vector<Source> sources_;
  std::map<uint32_t, Table> tables_;
};

}  // namespace paceline
