#include "io/posix/disk.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <utility>

#include "core/base/status_macros.h"
#include "io/posix/error.h"

namespace paceline {
namespace {

constexpr mode_t kReadWrite = 0666;
constexpr uint64_t kWriteBackBytes = 8 << 20;
constexpr uint64_t kBytesAheadOfTheDisk = 64 << 20;

class DiskFile final : public File {
 public:
  DiskFile(Fd fd, std::string path, uint64_t size)
      : fd_(std::move(fd)), path_(std::move(path)), size_(size), written_back_(size) {}

  [[nodiscard]] const std::string& path() const override { return path_; }
  [[nodiscard]] uint64_t size() const override { return size_; }

  absl::Status Read(uint64_t offset, std::span<std::byte> out) override {
    while (!out.empty()) {
      const ssize_t count = pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(offset));
      if (count < 0) return SystemError("read", path_);
      if (count == 0) return absl::DataLossError(path_ + " ends too early");
      offset += count;
      out = out.subspan(count);
    }
    return absl::OkStatus();
  }

  absl::Status Append(std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const ssize_t count = write(fd_.get(), bytes.data(), bytes.size());
      if (count < 0) return SystemError("write", path_);
      size_ += count;
      bytes = bytes.subspan(count);
    }
    return size_ < written_back_ + kWriteBackBytes ? absl::OkStatus() : WriteBack();
  }

  absl::Status Truncate(uint64_t size) override {
    if (ftruncate(fd_.get(), static_cast<off_t>(size)) < 0) return SystemError("shorten", path_);
    size_ = written_back_ = size;
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    return fdatasync(fd_.get()) < 0 ? SystemError("write", path_) : absl::OkStatus();
  }

 private:
  // Keeps the disk busy, and the writer only a little ahead of it. So a slow disk shows as slow
  // progress, and not as a Sync() that seems to hang.
  absl::Status WriteBack() {
    const uint64_t begin = std::exchange(written_back_, size_);
    sync_file_range(fd_.get(), static_cast<off_t>(begin), 0, SYNC_FILE_RANGE_WRITE);
    if (begin <= kBytesAheadOfTheDisk) return absl::OkStatus();
    const auto awaited = static_cast<off_t>(begin - kBytesAheadOfTheDisk);
    // An error that this reports is not reported again by Sync().
    const bool failed = sync_file_range(fd_.get(), 0, awaited, SYNC_FILE_RANGE_WAIT_BEFORE) < 0 &&
                        (errno == EIO || errno == ENOSPC || errno == EDQUOT);
    return failed ? SystemError("write", path_) : absl::OkStatus();
  }

  Fd fd_;
  std::string path_;
  uint64_t size_;
  uint64_t written_back_;
};

absl::Status StatusOf(std::error_code error, std::string_view action, std::string_view path) {
  return error ? SystemError(action, path, error.value()) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<File>> Disk::Open(const std::string& path, Mode mode) {
  ASSIGN_OR_RETURN(const std::string place, Locate(path));
  const bool reads = mode == Mode::kRead;
  const int flags = reads ? O_RDONLY : O_RDWR | O_CREAT | O_APPEND;
  // Non-blocking, or a FIFO in a file's place would hang us.
  Fd fd(open(place.c_str(), flags | O_CLOEXEC | O_NONBLOCK | (mode == Mode::kReplace ? O_TRUNC : 0),
             kReadWrite));
  struct stat file {};
  if (!fd.valid() || fstat(fd.get(), &file) < 0) return SystemError(reads ? "read" : "write", path);
  if (!S_ISREG(file.st_mode)) return absl::NotFoundError(path + " is not a regular file");
  return std::make_unique<DiskFile>(std::move(fd), path, file.st_size);
}

absl::StatusOr<std::vector<std::string>> Disk::List(const std::string& directory) {
  ASSIGN_OR_RETURN(const std::string place, Locate(directory));
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(place, error); !error && entry != end(entry);
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  RETURN_IF_ERROR(StatusOf(error, "list", directory));
  return names;
}

absl::Status Disk::MakeDirectory(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string place, Locate(path));
  std::error_code error;
  std::filesystem::create_directories(place, error);
  return StatusOf(error, "make the directory", path);
}

absl::Status Disk::Rename(const std::string& from, const std::string& to) {
  ASSIGN_OR_RETURN(const std::string source, Locate(from));
  ASSIGN_OR_RETURN(const std::string target, Locate(to));
  return rename(source.c_str(), target.c_str()) < 0 ? SystemError("write", to) : absl::OkStatus();
}

absl::Status Disk::Remove(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string place, Locate(path));
  std::error_code error;
  std::filesystem::remove_all(place, error);
  return StatusOf(error, "remove", path);
}

absl::Status Disk::SyncDirectory(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string place, Locate(path));
  const Fd fd(open(place.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return !fd.valid() || fsync(fd.get()) < 0 ? SystemError("write", path) : absl::OkStatus();
}

absl::StatusOr<std::string> ReadInput(const std::string& path, size_t limit) {
  const Fd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return SystemError("read", path);
  std::string text;
  std::array<char, 16 << 10> buffer;
  while (text.size() <= limit) {
    const ssize_t count = read(fd.get(), buffer.data(), buffer.size());
    if (count < 0) return SystemError("read", path);
    if (count == 0) return text;
    text.append(buffer.data(), count);
  }
  return absl::InvalidArgumentError(
      fmt::format("{} is longer than the limit of {} bytes", path, limit));
}

absl::Status Disk::Publish(const std::string& path, std::string_view text, mode_t permissions) {
  const std::string partial = path + ".partial";
  ASSIGN_OR_RETURN(const std::string place, Locate(partial));
  unlink(place.c_str());
  Fd fd(open(place.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions));
  if (!fd.valid()) return SystemError("write", path);
  RETURN_IF_ERROR(DiskFile(std::move(fd), path, 0).Append(AsBytes(text)));
  return Rename(partial, path);
}

absl::StatusOr<Fd> LockFile(const std::string& path) {
  Fd fd(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, kReadWrite));
  if (!fd.valid()) return SystemError("write", path);
  if (flock(fd.get(), LOCK_EX | LOCK_NB) == 0) return fd;
  return errno == EWOULDBLOCK ? absl::AlreadyExistsError(path + " is locked")
                              : SystemError("lock", path);
}

}  // namespace paceline
