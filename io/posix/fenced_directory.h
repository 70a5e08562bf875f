// A job's directory, for a coordinator that a successor can shut out while it still runs.
//
// A lock cannot do that: one that is frozen, or cut off with its node, keeps its lock, and may wake
// in the middle of a write. So whatever it renames or removes passes through a folder that is its
// alone. The successor removes that folder, and the file system itself then refuses all such calls.
// The successor also replaces the files that are appended to by copies, so that the old descriptors
// lead to files that nobody will read.
//
// From then on, calls fail with Cancelled. Any thread may call it.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "io/posix/locked_directory.h"

namespace paceline {

class FencedDirectory final : public FileSystem {
 public:
  // A coordinator takes over from a living one only if that has the same owner and a lower epoch.
  // So one that starts late cannot displace its own successor, nor one job another.
  struct Tenure {
    std::string owner;  // One word. Without one, it neither takes over nor is taken over from.
    uint64_t epoch = 0;
  };

  // Fails with AlreadyExists while a coordinator lives there that it may not take over from.
  // `appended` are the paths of the files that each coordinator goes on with.
  static absl::StatusOr<std::unique_ptr<FencedDirectory>> Take(
      const std::string& root, const Tenure& tenure, const std::vector<std::string>& appended);
  FencedDirectory(const FencedDirectory&) = delete;
  FencedDirectory& operator=(const FencedDirectory&) = delete;
  ~FencedDirectory() override;

  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path, Mode mode) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& directory) override;
  absl::Status MakeDirectory(const std::string& path) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status Remove(const std::string& path) override;
  absl::Status SyncDirectory(const std::string& path) override;
  absl::Status CheckInPlace() override;

 private:
  class FencedFile;

  FencedDirectory(std::unique_ptr<LockedDirectory> disk, std::string own_folder, bool has_owner);

  // A name in its own folder that it has not used.
  std::string NextStage();
  // Moves `path` there. False if it is on another mount, or the disk is too full for that. The
  // caller then acts on it in place, with only this last look at the fence to go by.
  absl::StatusOr<bool> Stage(const std::string& path, const std::string& stage);
  // `status`, unless its folder is gone.
  absl::Status Fence(absl::Status status = absl::OkStatus());

  std::unique_ptr<LockedDirectory> disk_;
  std::string own_folder_;
  bool has_owner_;
  std::atomic<uint64_t> stages_ = 0;
};

}  // namespace paceline
