// Stored checkpoints: a bundle each, with a manifest, and the arrays of core/model/contents.h one
// after another.
//
// A checkpoint that has its name is whole unless the disk has damaged it. Nothing in it depends on
// who held which chunk.
//
// Weights that are still frozen are only in the checkpoint of step 0. When that one's turn comes to
// be deleted, it is renamed `initial` instead.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "core/checkpoint/blob_store.h"
#include "core/checkpoint/safetensors.h"
#include "core/checkpoint/sealed.h"
#include "core/model/contents.h"
#include "proto/storage.pb.h"

namespace paceline {

inline constexpr Format kCheckpointFormat{"paceline-checkpoint", 2};

class Checksum;

pb::Snapshot SnapshotOf(const pb::Manifest& manifest);
// What the data file has.
std::vector<Array> Contents(const pb::Manifest& manifest);
// The size of the data file.
uint64_t DataBytes(const pb::Manifest& manifest);

// Readers fail with DataLoss for damage, and with FailedPrecondition for a newer format.
class Checkpoint {
 public:
  static absl::StatusOr<pb::Manifest> ReadManifest(BlobStore& store, const std::string& bundle);
  // Reads all of the data, to check it.
  static absl::StatusOr<Checkpoint> Open(BlobStore& store, const std::string& bundle);
  static absl::StatusOr<Checkpoint> Open(FileSystem& files, const std::string& path);

  [[nodiscard]] const pb::Manifest& manifest() const { return manifest_; }
  // With the flat arrays whole, wherever their parts are stored.
  [[nodiscard]] const std::vector<Array>& contents() const { return contents_; }
  // Of one of those.
  [[nodiscard]] absl::Status Read(uint32_t array, Range range, std::span<std::byte> out) const;
  [[nodiscard]] StoredWeights weights() const;

 private:
  // Where a run of an array is stored.
  struct Piece {
    uint32_t array = 0;
    Range floats;
    std::shared_ptr<File> file;
    uint64_t offset = 0;  // In bytes.
  };

  Checkpoint(pb::Manifest manifest, const std::shared_ptr<File>& data);
  absl::Status AddFrozenWeights(BlobStore& store, const std::string& bundle);
  // A tensor that begins at that float.
  [[nodiscard]] StoredWeights::Tensor Locate(uint32_t array, uint64_t position) const;

  pb::Manifest manifest_;
  std::vector<Array> contents_;
  std::vector<Piece> pieces_;
};

// A job's checkpoints, by step.
class CheckpointStore {
 public:
  CheckpointStore(FileSystem& files, std::string directory)
      : blobs_(StoreInFolder(files, std::move(directory))) {}

  // Newest first.
  [[nodiscard]] absl::StatusOr<std::vector<Step>> Steps() const;
  [[nodiscard]] std::string PathOf(Step step) const;
  [[nodiscard]] absl::StatusOr<pb::Manifest> ReadManifest(Step step) const;
  [[nodiscard]] absl::StatusOr<Checkpoint> Open(Step step) const;

  // Renames a damaged checkpoint, so that it is neither used nor deleted.
  [[nodiscard]] absl::Status SetAside(Step step) const;
  [[nodiscard]] absl::Status Remove(Step step) const;
  // Deletes all but the newest `keep`, the newest up to `trusted`, and what those need of the
  // first.
  [[nodiscard]] absl::Status Prune(size_t keep, bool needs_initial = false,
                                   std::optional<Step> trusted = std::nullopt) const;

 private:
  friend class CheckpointWriter;

  std::shared_ptr<BlobStore> blobs_;
};

// Writes one checkpoint. If it is dropped before Commit(), nothing of it stays.
class CheckpointWriter {
 public:
  static absl::StatusOr<std::unique_ptr<CheckpointWriter>> Begin(const CheckpointStore& store);
  CheckpointWriter(const CheckpointWriter&) = delete;
  CheckpointWriter& operator=(const CheckpointWriter&) = delete;
  ~CheckpointWriter();

  absl::Status Append(std::span<const std::byte> bytes);
  // Adds the checksum to the manifest. Durable on return.
  absl::Status Commit(pb::Manifest& manifest);

 private:
  CheckpointWriter();

  std::unique_ptr<BlobStore::Upload> upload_;
  std::unique_ptr<File> data_;
  std::unique_ptr<Checksum> checksum_;
};

}  // namespace paceline
