// Checkpoints on disk: a directory each, with a manifest, and the arrays of core/model/contents.h
// one after another.
//
// A checkpoint is written under another name and renamed when all of it is durable, so one that has
// its name is whole unless the disk has damaged it. Nothing in it depends on the number of servers.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/model/contents.h"
#include "core/storage/file_system.h"
#include "core/storage/safetensors.h"
#include "core/storage/sealed.h"
#include "core/types.h"
#include "proto/storage.pb.h"

namespace paceline {

inline constexpr Format kCheckpointFormat{"paceline-checkpoint", 1};

class Checksum;

pb::Snapshot SnapshotOf(const pb::Manifest& manifest);
std::vector<Array> Contents(const pb::Manifest& manifest);
// The size of the data file.
uint64_t DataBytes(const pb::Manifest& manifest);

// Readers fail with DataLoss for damage, and with FailedPrecondition for a newer format.
class Checkpoint {
 public:
  static absl::StatusOr<pb::Manifest> ReadManifest(FileSystem& files, const std::string& path);
  // Reads all of the data, to check it.
  static absl::StatusOr<Checkpoint> Open(FileSystem& files, const std::string& path);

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

// The directory of a job's checkpoints.
class CheckpointStore {
 public:
  CheckpointStore(FileSystem& files, std::string directory);

  // Newest first.
  [[nodiscard]] absl::StatusOr<std::vector<Step>> Steps() const;
  [[nodiscard]] std::string PathOf(Step step) const;

  // Renames a damaged checkpoint, so that it is neither used nor deleted.
  [[nodiscard]] absl::Status SetAside(Step step) const;
  // Deletes all but the newest `keep`.
  [[nodiscard]] absl::Status Prune(size_t keep) const;

 private:
  friend class CheckpointWriter;

  // Succeeds if there is no such checkpoint.
  [[nodiscard]] absl::Status Discard(Step step) const;

  FileSystem* files_;
  std::string directory_;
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
  explicit CheckpointWriter(CheckpointStore store);

  CheckpointStore store_;
  std::string path_;
  std::unique_ptr<File> data_;
  std::unique_ptr<Checksum> checksum_;
};

}  // namespace paceline
