// The real file system. Any thread may call it.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/checkpoint/file_system.h"
#include "io/posix/fd.h"

namespace paceline {

class Disk : public FileSystem {
 public:
  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path, Mode mode) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& directory) override;
  // Makes missing parents too.
  absl::Status MakeDirectory(const std::string& path) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status Remove(const std::string& path) override;
  absl::Status SyncDirectory(const std::string& path) override;

  // Replaces the file atomically, but not durably: for files that describe living processes.
  absl::Status Publish(const std::string& path, std::string_view text, mode_t permissions);

 protected:
  // The path to give the system for `path`, which errors go on naming.
  [[nodiscard]] virtual absl::StatusOr<std::string> Locate(const std::string& path) const {
    return path;
  }
};

// Reads to the end, so a pipe works too. Fails with InvalidArgument past `limit` bytes.
absl::StatusOr<std::string> ReadInput(const std::string& path, size_t limit);

// Locks the file until the descriptor closes, which the death of its process also does. Fails with
// AlreadyExists if another process has the lock.
absl::StatusOr<Fd> LockFile(const std::string& path);

}  // namespace paceline
