#include "core/checkpoint/blob_store.h"

#include <utility>

#include "core/base/status_macros.h"

namespace paceline {
namespace {

// A bundle is written under another name and renamed when all of it is durable. It is also removed
// by way of another name, so that a crash leaves no half of one.
class FolderStore final : public BlobStore {
 public:
  FolderStore(FileSystem& files, std::string directory)
      : files_(files), directory_(std::move(directory)) {}

  absl::StatusOr<std::vector<std::string>> List() override {
    absl::StatusOr<std::vector<std::string>> names = files_.List(directory_);
    return absl::IsNotFound(names.status()) ? std::vector<std::string>() : names;
  }
  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& bundle,
                                             std::string_view blob) override {
    return files_.Open(PathOf(bundle, blob), FileSystem::Mode::kRead);
  }
  absl::StatusOr<std::unique_ptr<Upload>> Begin() override;
  absl::Status Rename(const std::string& bundle, const std::string& to) override {
    RETURN_IF_ERROR(files_.Remove(PathOf(to)));
    return Move(bundle, to);
  }
  absl::Status Remove(const std::string& bundle) override {
    // An earlier attempt may have failed before its renaming was durable.
    absl::Status moved = files_.SyncDirectory(directory_);
    if (moved.ok()) moved = Rename(bundle, kTrash);
    if (!moved.ok()) return absl::IsNotFound(moved) ? absl::OkStatus() : moved;
    return files_.Remove(PathOf(kTrash));
  }
  [[nodiscard]] std::string PathOf(const std::string& bundle) const override {
    return directory_.empty() ? bundle : directory_ + "/" + bundle;
  }

 private:
  class FolderUpload;
  static constexpr const char* kPartial = "partial";
  static constexpr const char* kTrash = "trash";

  absl::Status Move(const std::string& bundle, const std::string& to) {
    RETURN_IF_ERROR(files_.Rename(PathOf(bundle), PathOf(to)));
    return files_.SyncDirectory(directory_);
  }
  [[nodiscard]] std::string PathOf(const std::string& bundle, std::string_view blob) const {
    return PathOf(bundle).append("/").append(blob);
  }

  FileSystem& files_;
  std::string directory_;
};

class FolderStore::FolderUpload final : public Upload {
 public:
  explicit FolderUpload(FolderStore store) : store_(std::move(store)) {}
  ~FolderUpload() override { store_.files_.Remove(store_.PathOf(kPartial)).IgnoreError(); }

  absl::StatusOr<std::unique_ptr<File>> Create(std::string_view blob) override {
    return store_.files_.Open(store_.PathOf(kPartial, blob), FileSystem::Mode::kReplace);
  }
  absl::Status Put(std::string_view blob, std::string_view text) override {
    return ReplaceFile(store_.files_, store_.PathOf(kPartial, blob), text);
  }
  absl::Status Publish(const std::string& bundle) override {
    RETURN_IF_ERROR(store_.Remove(bundle));
    return store_.Move(kPartial, bundle);
  }

 private:
  FolderStore store_;
};

absl::StatusOr<std::unique_ptr<BlobStore::Upload>> FolderStore::Begin() {
  RETURN_IF_ERROR(files_.MakeDirectory(directory_));
  std::unique_ptr<Upload> upload = std::make_unique<FolderUpload>(*this);
  RETURN_IF_ERROR(files_.Remove(PathOf(kPartial)));
  RETURN_IF_ERROR(files_.MakeDirectory(PathOf(kPartial)));
  return upload;
}

}  // namespace

std::shared_ptr<BlobStore> StoreInFolder(FileSystem& files, std::string directory) {
  return std::make_shared<FolderStore>(files, std::move(directory));
}

}  // namespace paceline
