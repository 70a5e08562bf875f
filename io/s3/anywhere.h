// A file system whose paths may also be s3:// URLs, for reading. Such a URL names one of a job's
// files, by the path that it would have in a folder, or else an object or a prefix.
//
// It sees a running job's files as they were at the last List(). Any thread may call it.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/checkpoint/file_system.h"

namespace paceline {

class Anywhere final : public FileSystem {
 public:
  // Other paths are those of `local`, or of the disk.
  explicit Anywhere(FileSystem& local);
  Anywhere();
  ~Anywhere() override;

  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path, Mode mode) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& directory) override;
  absl::Status MakeDirectory(const std::string& path) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status Remove(const std::string& path) override;
  absl::Status SyncDirectory(const std::string& path) override;
  absl::Status CheckInPlace() override { return local_.CheckInPlace(); }
  [[nodiscard]] bool is_shared() const override { return local_.is_shared(); }

 private:
  class Reader;

  std::unique_ptr<FileSystem> disk_;
  FileSystem& local_;
  std::mutex mutex_;
  std::unique_ptr<Reader> reader_;
};

}  // namespace paceline
