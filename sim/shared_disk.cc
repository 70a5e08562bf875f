#include "sim/shared_disk.h"

#include <fmt/core.h>

#include <string_view>
#include <utility>

#include "core/base/status_macros.h"

namespace paceline::sim {

class SharedDisk::AddressedFile final : public File {
 public:
  AddressedFile(SharedDisk& disk, std::unique_ptr<File> file)
      : objects_(disk.objects_),
        file_(std::move(file)),
        address_(fmt::format("/{}", ++disk.addresses_)) {
    objects_.Put(address_, std::string(disk.files_.Peek(path()).value_or("")));
  }

  [[nodiscard]] const std::string& path() const override { return file_->path(); }
  [[nodiscard]] uint64_t size() const override { return file_->size(); }
  absl::Status Read(uint64_t offset, std::span<std::byte> out) override {
    return file_->Read(offset, out);
  }
  absl::Status Append(std::span<const std::byte> bytes) override { return file_->Append(bytes); }
  absl::Status Truncate(uint64_t size) override { return file_->Truncate(size); }
  absl::Status Sync() override { return file_->Sync(); }

  [[nodiscard]] std::string address() const override { return address_; }
  // Only what the holder has synced counts, so a part that is adopted too early is damaged.
  absl::Status Adopt(uint64_t size) override {
    RETURN_IF_ERROR(Append(AsBytes(objects_.PeekDurable(address_).value_or("").substr(0, size))));
    return Sync();
  }

 private:
  MemoryFileSystem& objects_;
  std::unique_ptr<File> file_;
  std::string address_;
};

SharedDisk::SharedDisk(MemoryFileSystem& files, MemoryFileSystem::Interceptor holders_fate)
    : files_(files) {
  objects_.Intercept(std::move(holders_fate));
}

absl::StatusOr<std::unique_ptr<File>> SharedDisk::Open(const std::string& path, Mode mode) {
  ASSIGN_OR_RETURN(std::unique_ptr<File> file, files_.Open(path, mode));
  if (!path.ends_with(".bin")) return file;
  return std::make_unique<AddressedFile>(*this, std::move(file));
}

}  // namespace paceline::sim
