// The coordinator's disk as a store that holders reach too, as a job with a `storage.url` has.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/testing/memory_file_system.h"

namespace paceline::sim {

class SharedDisk final : public FileSystem, public SharedFiles {
 public:
  // `holders_fate` decides the operations of holders.
  SharedDisk(MemoryFileSystem& files, MemoryFileSystem::Interceptor holders_fate);

  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path, Mode mode) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& directory) override {
    return files_.List(directory);
  }
  absl::Status MakeDirectory(const std::string& path) override {
    return files_.MakeDirectory(path);
  }
  absl::Status Rename(const std::string& from, const std::string& to) override {
    return files_.Rename(from, to);
  }
  absl::Status Remove(const std::string& path) override { return files_.Remove(path); }
  absl::Status SyncDirectory(const std::string& path) override {
    return files_.SyncDirectory(path);
  }
  [[nodiscard]] bool is_shared() const override { return true; }

  absl::StatusOr<std::unique_ptr<File>> Create(const std::string& address) override {
    return objects_.Open(address, Mode::kAppend);
  }
  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& address,
                                             uint64_t /*size*/) override {
    return objects_.Open(address, Mode::kRead);
  }

 private:
  class AddressedFile;

  MemoryFileSystem& files_;
  MemoryFileSystem objects_;  // What is at each address.
  uint64_t addresses_ = 0;
};

}  // namespace paceline::sim
