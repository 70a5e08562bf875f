#include "io/s3/mirror.h"

#include <optional>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "core/checkpoint/file_names.h"

namespace paceline::s3 {
namespace {

// Only the bucket's copy has to be durable.
class MirroredFile final : public File {
 public:
  MirroredFile(std::unique_ptr<File> local, std::unique_ptr<File> stored)
      : local_(std::move(local)), stored_(std::move(stored)) {}

  [[nodiscard]] const std::string& path() const override { return local_->path(); }
  [[nodiscard]] uint64_t size() const override { return local_->size(); }
  absl::Status Read(uint64_t offset, std::span<std::byte> out) override {
    return local_->Read(offset, out);
  }
  absl::Status Append(std::span<const std::byte> bytes) override {
    const uint64_t before = local_->size();
    absl::Status status = local_->Append(bytes);
    status.Update(stored_->Append(bytes.first(local_->size() - before)));
    return status;
  }
  absl::Status Truncate(uint64_t size) override {
    RETURN_IF_ERROR(local_->Truncate(size));
    return stored_->Truncate(size);
  }
  absl::Status Sync() override { return stored_->Sync(); }

 private:
  std::unique_ptr<File> local_;
  std::unique_ptr<File> stored_;
};

class MirroredDirectory final : public FileSystem {
 public:
  MirroredDirectory(FileSystem& local, std::string root, std::unique_ptr<BucketDirectory> stored)
      : local_(local), root_(std::move(root)), stored_(std::move(stored)) {}

  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path, Mode mode) override {
    const std::optional<std::string> name = NameOf(path);
    if (name && !HasLocalCopy(*name)) return stored_->Open(*name, mode);
    ASSIGN_OR_RETURN(std::unique_ptr<File> copy, local_.Open(path, mode));
    // The model goes to the bucket once it is whole.
    if (!name || mode == Mode::kRead || name->starts_with(kModelName)) return copy;
    if (mode == Mode::kReplace) RETURN_IF_ERROR(stored_->Remove(*name));
    ASSIGN_OR_RETURN(std::unique_ptr<File> log, stored_->Open(*name, Mode::kAppend));
    return std::make_unique<MirroredFile>(std::move(copy), std::move(log));
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& directory) override {
    const std::optional<std::string> name = NameOf(directory);
    return name && !HasLocalCopy(*name) ? stored_->List(*name) : local_.List(directory);
  }

  absl::Status MakeDirectory(const std::string& path) override {
    const std::optional<std::string> name = NameOf(path);
    return name && !HasLocalCopy(*name) ? stored_->MakeDirectory(*name)
                                        : local_.MakeDirectory(path);
  }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    const std::optional<std::string> old_name = NameOf(from);
    const std::optional<std::string> name = NameOf(to);
    if (!old_name || !name) return local_.Rename(from, to);
    if (*name == kModelName || *name == kResultName) {
      ASSIGN_OR_RETURN(const std::unique_ptr<File> whole, local_.Open(from, Mode::kRead));
      RETURN_IF_ERROR(stored_->Publish(*name, *whole));
    }
    // The result is also in the index, where no coordinator that has been replaced can change it.
    if (*name != kModelName) RETURN_IF_ERROR(stored_->Rename(*old_name, *name));
    return HasLocalCopy(*name) ? local_.Rename(from, to) : absl::OkStatus();
  }

  absl::Status Remove(const std::string& path) override {
    const std::optional<std::string> name = NameOf(path);
    if (!name) return local_.Remove(path);
    const bool is_published =
        (*name == kModelName || *name == kResultName) && local_.Open(path, Mode::kRead).ok();
    RETURN_IF_ERROR(is_published ? stored_->Withdraw(*name) : stored_->Remove(*name));
    return HasLocalCopy(*name) ? local_.Remove(path) : absl::OkStatus();
  }

  absl::Status SyncDirectory(const std::string& path) override {
    return path == root_ || NameOf(path) ? stored_->SyncDirectory(path)
                                         : local_.SyncDirectory(path);
  }

  absl::Status CheckInPlace() override {
    RETURN_IF_ERROR(stored_->CheckInPlace());
    return local_.CheckInPlace();
  }

  [[nodiscard]] bool is_shared() const override { return true; }

 private:
  // Its path within the job's directory, if it is there.
  [[nodiscard]] std::optional<std::string> NameOf(const std::string& path) const {
    if (!path.starts_with(root_ + "/")) return std::nullopt;
    return path.substr(root_.size() + 1);
  }

  FileSystem& local_;
  std::string root_;
  std::unique_ptr<BucketDirectory> stored_;
};

}  // namespace

std::unique_ptr<FileSystem> Mirror(FileSystem& local, std::string root,
                                   std::unique_ptr<BucketDirectory> stored) {
  return std::make_unique<MirroredDirectory>(local, std::move(root), std::move(stored));
}

}  // namespace paceline::s3
