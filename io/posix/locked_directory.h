// The disk, for a process that has taken a directory for itself.
//
// Paths under that directory lead into it whatever becomes of its name, so nothing is ever written
// to another directory that has taken the name. Once its lock file is gone, they lead nowhere.
// Any thread may call it.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "io/posix/disk.h"

namespace paceline {

class LockedDirectory final : public Disk {
 public:
  // Holds the file `lock` in it as LockFile() does.
  static absl::StatusOr<std::unique_ptr<LockedDirectory>> Lock(const std::string& root,
                                                               std::string_view lock);

  absl::Status CheckInPlace() override;
  // What that returns once it fails.
  [[nodiscard]] absl::Status Displaced() const;

  [[nodiscard]] const std::string& root() const { return root_; }
  // Leads to the directory itself, also in this process's children, for as long as it is locked.
  [[nodiscard]] const std::string& lasting_root() const { return lasting_root_; }

 private:
  LockedDirectory(std::string root, Fd directory, std::string_view lock_name, Fd lock);

  [[nodiscard]] absl::StatusOr<std::string> Locate(const std::string& path) const override;
  [[nodiscard]] absl::Status CheckLockIsIn(const std::string& directory) const;

  std::string root_;
  Fd directory_;
  std::string lasting_root_;
  std::string lock_name_;
  Fd lock_;
};

}  // namespace paceline
