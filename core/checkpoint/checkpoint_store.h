// A job's checkpoints, and the writing of a new one.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/checkpoint/checked_file.h"
#include "core/checkpoint/checkpoint.h"

namespace paceline {

class CheckpointStore {
 public:
  CheckpointStore(FileSystem& files, std::string directory)
      : blobs_(StoreInFolder(files, std::move(directory))) {}

  // Newest first.
  [[nodiscard]] absl::StatusOr<std::vector<Step>> Steps() const;
  [[nodiscard]] std::string PathOf(Step step) const;
  [[nodiscard]] absl::StatusOr<pb::Manifest> ReadManifest(Step step) const;
  [[nodiscard]] absl::StatusOr<Checkpoint> Open(Step step, Checking checking) const;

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
//
// Its data are either appended here, as one part, or written by other processes.
class CheckpointWriter {
 public:
  static absl::StatusOr<std::unique_ptr<CheckpointWriter>> Begin(const CheckpointStore& store);

  absl::Status Append(std::span<const std::byte> bytes);

  // Returns the address at which each of so many parts is to be written. Needs shared files.
  absl::StatusOr<std::vector<std::string>> Delegate(size_t parts);
  // That part is durable there, with so many bytes of data.
  absl::Status OnWritten(size_t index, pb::Manifest::Part part, uint64_t bytes);

  // Adds the parts and the checksum to the manifest. Durable on return.
  absl::Status Commit(pb::Manifest& manifest);

 private:
  explicit CheckpointWriter(std::unique_ptr<BlobStore::Upload> upload)
      : upload_(std::move(upload)) {}

  std::unique_ptr<BlobStore::Upload> upload_;
  std::optional<CheckedWriter> appended_;
  std::vector<std::unique_ptr<File>> delegated_;
  std::vector<pb::Manifest::Part> parts_;
};

}  // namespace paceline
