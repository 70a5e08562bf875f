#include "io/posix/locked_directory.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>
#include <utility>

#include "core/base/status_macros.h"
#include "io/posix/error.h"

namespace paceline {

absl::StatusOr<std::unique_ptr<LockedDirectory>> LockedDirectory::Lock(const std::string& root,
                                                                       std::string_view lock) {
  Fd directory(open(root.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!directory.valid()) return SystemError("write", root);
  ASSIGN_OR_RETURN(Fd file, LockFile(fmt::format("{}/{}", root, lock)));
  return std::unique_ptr<LockedDirectory>(
      new LockedDirectory(root, std::move(directory), lock, std::move(file)));
}

LockedDirectory::LockedDirectory(std::string root, Fd directory, std::string_view lock_name,
                                 Fd lock)
    : root_(std::move(root)),
      directory_(std::move(directory)),
      lasting_root_(fmt::format("{}/fd/{}", std::filesystem::canonical("/proc/self").string(),
                                directory_.get())),
      lock_name_(lock_name),
      lock_(std::move(lock)) {}

absl::Status LockedDirectory::CheckInPlace() { return CheckLockIsIn(root_); }

absl::StatusOr<std::string> LockedDirectory::Locate(const std::string& path) const {
  if (path != root_ && !path.starts_with(root_ + "/")) return path;
  RETURN_IF_ERROR(CheckLockIsIn(lasting_root_));
  return lasting_root_ + path.substr(root_.size());
}

absl::Status LockedDirectory::CheckLockIsIn(const std::string& directory) const {
  struct stat held {};
  struct stat named {};
  const bool found =
      fstat(lock_.get(), &held) == 0 && stat((directory + "/" + lock_name_).c_str(), &named) == 0;
  // Any other error is a disk's trouble, which may pass.
  const bool displaced = found ? held.st_dev != named.st_dev || held.st_ino != named.st_ino
                               : errno == ENOENT || errno == ENOTDIR;
  return displaced ? Displaced() : absl::OkStatus();
}

absl::Status LockedDirectory::Displaced() const {
  return absl::AbortedError(fmt::format(
      "{} was removed or renamed while the job ran. Stop a job before you move its directory",
      root_));
}

}  // namespace paceline
