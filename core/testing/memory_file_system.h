// A file system in memory that keeps only the promises of FileSystem: what was not synced may be
// lost with the power, name by name and byte by byte. For tests, fuzzers and the simulator.
//
// Paths are separated by slashes and all start at one root. One thread at a time may use it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/checkpoint/file_system.h"

namespace paceline {

class MemoryFileSystem final : public FileSystem {
 public:
  enum class Operation : uint8_t { kRead, kGrow, kChange, kSync };
  enum class Fate : uint8_t {
    kSucceed,
    kFail,
    kFailHalfway,  // An append leaves half of its bytes, and a removal half of a directory.
  };
  // Is asked before each operation.
  using Interceptor = std::function<Fate(Operation, const std::string& path)>;
  // Returns a number from 0 to `most`. The higher, the more survives.
  using Luck = std::function<uint64_t(uint64_t most)>;

  MemoryFileSystem();
  // Open files point back at it.
  MemoryFileSystem(const MemoryFileSystem&) = delete;
  MemoryFileSystem& operator=(const MemoryFileSystem&) = delete;

  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path, Mode mode) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& directory) override;
  absl::Status MakeDirectory(const std::string& path) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status Remove(const std::string& path) override;
  absl::Status SyncDirectory(const std::string& path) override;

  void Intercept(Interceptor interceptor) { interceptor_ = std::move(interceptor); }

  // The rest is never intercepted.

  // Keeps what was synced, and as much else as `luck` says. Without it, nothing else.
  void LosePower(const Luck& luck = {});
  // Shares the files' bytes until one side changes them.
  [[nodiscard]] std::unique_ptr<MemoryFileSystem> Clone() const;

  // Durably makes or replaces a file and its directories. Whoever has it open keeps the old bytes.
  void Put(const std::string& path, std::string bytes);
  // A file's bytes, until the next change.
  [[nodiscard]] std::optional<std::string_view> Peek(const std::string& path) const;
  // Those that are sure to be there after a loss of power.
  [[nodiscard]] std::optional<std::string_view> PeekDurable(const std::string& path) const;

 private:
  struct Inode;
  class OpenFile;
  // A name in a directory, which may not exist.
  struct Entry {
    Inode* directory = nullptr;
    std::string name;
    std::shared_ptr<Inode> inode;
  };

  [[nodiscard]] Entry Find(std::string_view path, bool durable = false) const;
  [[nodiscard]] Fate Ask(Operation operation, const std::string& path) const;
  [[nodiscard]] absl::Status Begin(Operation operation, const std::string& path) const;

  std::shared_ptr<Inode> root_;
  Interceptor interceptor_;
};

}  // namespace paceline
