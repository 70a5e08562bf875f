// A stored checkpoint, for reading: a bundle with a manifest and its parts.
//
// One that has its name is whole unless the disk has damaged it. Any holders can load it, whoever
// wrote it.
//
// Weights that are still frozen are only in the checkpoint of step 0. When that one's turn comes to
// be deleted, it is renamed `initial` instead.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "core/checkpoint/array_file.h"
#include "core/checkpoint/blob_store.h"
#include "core/checkpoint/manifest.h"
#include "core/checkpoint/safetensors.h"

namespace paceline {

inline constexpr const char* kInitialBundle = "initial";
std::string BundleOf(Step step);

// When a checkpoint's data are compared with their checksums. Formats up to version 2 have one
// checksum for everything, so theirs always are at once.
enum class Checking : uint8_t { kAtOnce, kAsRead };

// Calls fail with DataLoss for damage, and with FailedPrecondition for a newer format. One thread
// at a time may read a checkpoint and its copies.
class Checkpoint {
 public:
  struct Part {
    struct Run {
      uint32_t array = 0;
      Range floats;         // A section's records are numbered part after part.
      uint64_t offset = 0;  // In bytes.
    };
    pb::Manifest::Part entry;
    std::shared_ptr<File> file;
    std::vector<Run> runs;
  };

  static absl::StatusOr<pb::Manifest> ReadManifest(BlobStore& store, const std::string& bundle);
  static absl::StatusOr<Checkpoint> Open(BlobStore& store, const std::string& bundle,
                                         Checking checking);
  static absl::StatusOr<Checkpoint> Open(FileSystem& files, const std::string& path,
                                         Checking checking = Checking::kAtOnce);

  [[nodiscard]] const pb::Manifest& manifest() const { return manifest_; }
  // With those of the first checkpoint that have its frozen weights.
  [[nodiscard]] const std::vector<Part>& parts() const { return parts_; }
  // With the flat arrays whole, wherever their parts are stored.
  [[nodiscard]] const std::vector<Array>& contents() const { return contents_; }
  // Of one of those. A section's records come part after part.
  [[nodiscard]] absl::Status Read(uint32_t array, Range range, std::span<std::byte> out) const;
  // One of those, with a section's records in the order of their keys.
  [[nodiscard]] std::shared_ptr<File> InOrder(uint32_t array) const;
  [[nodiscard]] StoredWeights weights() const;

 private:
  explicit Checkpoint(pb::Manifest manifest);

  absl::Status OpenParts(BlobStore& store, const std::string& bundle, Checking checking);
  absl::Status AddFrozenWeights(BlobStore& store, const std::string& bundle, Checking checking);
  [[nodiscard]] std::vector<StoredRun> RunsOf(uint32_t array) const;

  pb::Manifest manifest_;
  std::vector<Array> contents_;
  std::vector<Part> parts_;
  std::map<uint32_t, std::shared_ptr<File>> arrays_;
};

}  // namespace paceline
