// The one way to a job's files, so that the simulator can put a treacherous disk behind it.
//
// Nothing is durable until it is synced: a file's bytes by File::Sync(), and its name by
// SyncDirectory(). Errors name the path. They are NotFound, or Unavailable for everything that may
// pass, such as a full disk.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace paceline {

class File {
 public:
  virtual ~File() = default;

  [[nodiscard]] virtual const std::string& path() const = 0;
  [[nodiscard]] virtual uint64_t size() const = 0;
  // Fills all of `out`. Fails with DataLoss if the file ends first.
  virtual absl::Status Read(uint64_t offset, std::span<std::byte> out) = 0;
  // A failure may leave part of `bytes` in the file.
  virtual absl::Status Append(std::span<const std::byte> bytes) = 0;
  virtual absl::Status Truncate(uint64_t size) = 0;
  // It may run beside the other calls, and then covers what was appended before it began.
  virtual absl::Status Sync() = 0;

  // The name by which other processes reach it through SharedFiles, or empty.
  [[nodiscard]] virtual std::string address() const { return ""; }
  // In place of Append() and Sync(): another process has durably written so many bytes there.
  virtual absl::Status Adopt(uint64_t /*size*/) {
    return absl::FailedPreconditionError("no other process can write " + path());
  }
};

class ReadOnlyFile : public File {
 public:
  absl::Status Append(std::span<const std::byte> /*bytes*/) final { return Refusal(); }
  absl::Status Truncate(uint64_t /*size*/) final { return Refusal(); }
  absl::Status Sync() final { return Refusal(); }

 private:
  [[nodiscard]] absl::Status Refusal() const {
    return absl::FailedPreconditionError(path() + " is open only for reading");
  }
};

// How a holder reaches files whose addresses the coordinator has given it. Any thread may call it.
class SharedFiles {
 public:
  virtual ~SharedFiles() = default;

  // For appending, and then one Sync().
  virtual absl::StatusOr<std::unique_ptr<File>> Create(const std::string& address) = 0;
  virtual absl::StatusOr<std::unique_ptr<File>> Open(const std::string& address, uint64_t size) = 0;
};

class FileSystem {
 public:
  enum class Mode : uint8_t {
    kRead,
    kAppend,   // Creates the file if it is missing.
    kReplace,  // Likewise, and empties it.
  };

  virtual ~FileSystem() = default;

  virtual absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path, Mode mode) = 0;
  // The names in a directory. NotFound if there is no such directory.
  virtual absl::StatusOr<std::vector<std::string>> List(const std::string& directory) = 0;
  // Succeeds if it exists.
  virtual absl::Status MakeDirectory(const std::string& path) = 0;
  // Atomic. Replaces a file.
  virtual absl::Status Rename(const std::string& from, const std::string& to) = 0;
  // With all that it contains. Succeeds if there is nothing.
  virtual absl::Status Remove(const std::string& path) = 0;
  virtual absl::Status SyncDirectory(const std::string& path) = 0;

  // One that is tied to a directory fails with Aborted, for good, once that has lost its name, and
  // with Cancelled once another coordinator has taken it over.
  virtual absl::Status CheckInPlace() { return absl::OkStatus(); }
  // Whether a checkpoint's new files have addresses.
  [[nodiscard]] virtual bool is_shared() const { return false; }
};

inline std::span<const std::byte> AsBytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

absl::StatusOr<std::string> ReadText(File& file, uint64_t offset, size_t size);
// Fails with InvalidArgument, before reading, if the file is longer than `limit`.
absl::StatusOr<std::string> ReadFile(File& file, size_t limit);
absl::StatusOr<std::string> ReadFile(FileSystem& files, const std::string& path, size_t limit);
// False also if the file cannot be read.
bool FileStartsWith(FileSystem& files, const std::string& path, std::string_view text);

// Passes `size` bytes from `offset` on to `consume`, in pieces.
absl::Status Stream(File& file, uint64_t offset, uint64_t size,
                    const std::function<absl::Status(std::span<const std::byte>)>& consume);

// After a crash, `path` is as it was or has all that `write` wrote. Durable on return.
absl::Status ReplaceFile(FileSystem& files, const std::string& path,
                         const std::function<absl::Status(File&)>& write);
absl::Status ReplaceFile(FileSystem& files, const std::string& path, std::string_view text);
// Replaces `path` likewise.
absl::Status CopyFile(File& source, FileSystem& files, const std::string& path);

}  // namespace paceline
