// Stored checkpoints: a bundle each, with a manifest, and the arrays of core/model/contents.h one
// after another.
//
// A checkpoint that has its name is whole unless the disk has damaged it. Nothing in it depends on
// who held which chunk.
#pragma once

#include <memory>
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
std::vector<Array> Contents(const pb::Manifest& manifest);
// The size of the data file.
uint64_t DataBytes(const pb::Manifest& manifest);

// Readers fail with DataLoss for damage, and with FailedPrecondition for a newer format.
class Checkpoint {
 public:
  static absl::StatusOr<pb::Manifest> ReadManifest(BlobStore& store, const std::string& bundle);
  // Reads all of the data, to check it.
  static absl::StatusOr<Checkpoint> Open(BlobStore& store, const std::string& bundle);
  static absl::StatusOr<Checkpoint> Open(FileSystem& files, const std::string& path) {
    return Open(*StoreInFolder(files, ""), path);
  }

  [[nodiscard]] const pb::Manifest& manifest() const { return manifest_; }
  [[nodiscard]] const std::vector<Array>& contents() const { return contents_; }
  // Of one of those.
  [[nodiscard]] absl::Status Read(uint32_t array, Range range, std::span<std::byte> out) const;
  [[nodiscard]] StoredWeights weights() const;

 private:
  Checkpoint(pb::Manifest manifest, std::shared_ptr<File> data);

  // In bytes.
  [[nodiscard]] uint64_t OffsetOf(uint32_t array) const;

  pb::Manifest manifest_;
  std::shared_ptr<File> data_;
  std::vector<Array> contents_;
  std::vector<uint64_t> offsets_;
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
  // Deletes all but the newest `keep`.
  [[nodiscard]] absl::Status Prune(size_t keep) const;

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
  absl::Status Commit(pb::Manifest manifest);

 private:
  CheckpointWriter();

  std::unique_ptr<BlobStore::Upload> upload_;
  std::unique_ptr<File> data_;
  std::unique_ptr<Checksum> checksum_;
};

}  // namespace paceline
