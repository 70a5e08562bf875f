#include "io/posix/fenced_directory.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "core/base/status_macros.h"
#include "io/token.h"

namespace paceline {
namespace {

using Tenure = FencedDirectory::Tenure;

constexpr const char* kLock = ".coordinator.lock";
constexpr std::string_view kFolderPrefix = ".coordinator-";

Tenure TenureIn(const std::string& folder) {
  Tenure tenure;
  std::ifstream(folder + "/tenure") >> tenure.epoch >> tenure.owner;
  return tenure;
}

// Its owner may be moving things in and out.
absl::Status RemoveWhileInUse(Disk& disk, const std::string& folder) {
  constexpr int kAttempts = 100;
  absl::Status removed = disk.Remove(folder);
  for (int i = 1; i < kAttempts && !removed.ok(); ++i) removed = disk.Remove(folder);
  return removed;
}

// Gives the file a new inode, with the same bytes.
absl::Status ReplaceByCopy(Disk& disk, const std::string& path, const std::string& stage) {
  const auto original = disk.Open(path, FileSystem::Mode::kRead);
  if (absl::IsNotFound(original.status())) return absl::OkStatus();
  RETURN_IF_ERROR(original.status());
  ASSIGN_OR_RETURN(const auto copy, disk.Open(stage, FileSystem::Mode::kReplace));
  RETURN_IF_ERROR(Stream(**original, 0, (*original)->size(),
                         [&](std::span<const std::byte> bytes) { return copy->Append(bytes); }));
  RETURN_IF_ERROR(copy->Sync());
  return disk.Rename(stage, path);
}

// Its own folder is there already, so of two that come at once, at least one sees the other. The
// lock is taken away last, so whoever finds this half done does it all again.
absl::StatusOr<std::unique_ptr<LockedDirectory>> LockOrDisplace(
    Disk& disk, const std::string& root, const std::string& own_folder, const Tenure& tenure,
    const std::vector<std::string>& appended) {
  absl::StatusOr<std::unique_ptr<LockedDirectory>> locked = LockedDirectory::Lock(root, kLock);
  if (!locked.ok() && !absl::IsAlreadyExists(locked.status())) return locked;

  ASSIGN_OR_RETURN(const std::vector<std::string> names, disk.List(root));
  std::vector<std::string> others;
  for (const std::string& name : names) {
    const std::string folder = fmt::format("{}/{}", root, name);
    if (name.starts_with(kFolderPrefix) && folder != own_folder) others.push_back(folder);
  }
  const auto is_superseded = [&](const std::string& folder) {
    const Tenure other = TenureIn(folder);
    return !other.owner.empty() && other.owner == tenure.owner && other.epoch < tenure.epoch;
  };
  const bool may_displace = !others.empty() && std::ranges::all_of(others, is_superseded);
  if (!locked.ok() && !may_displace) return locked;

  for (const std::string& folder : others) RETURN_IF_ERROR(RemoveWhileInUse(disk, folder));
  if (locked.ok()) return locked;
  for (const std::string& path : appended) {
    RETURN_IF_ERROR(ReplaceByCopy(disk, path, own_folder + "/copy"));
  }
  RETURN_IF_ERROR(disk.Rename(fmt::format("{}/{}", root, kLock), own_folder + "/lock"));
  RETURN_IF_ERROR(disk.SyncDirectory(root));
  return LockedDirectory::Lock(root, kLock);
}

}  // namespace

// What is synced is taken for durable, so that must fail once the file may have been replaced.
class FencedDirectory::FencedFile final : public File {
 public:
  FencedFile(FencedDirectory& directory, std::unique_ptr<File> file)
      : directory_(directory), file_(std::move(file)) {}

  [[nodiscard]] const std::string& path() const override { return file_->path(); }
  [[nodiscard]] uint64_t size() const override { return file_->size(); }
  absl::Status Read(uint64_t offset, std::span<std::byte> out) override {
    return file_->Read(offset, out);
  }
  absl::Status Append(std::span<const std::byte> bytes) override { return file_->Append(bytes); }
  absl::Status Truncate(uint64_t size) override { return file_->Truncate(size); }
  absl::Status Sync() override { return directory_.Fence(file_->Sync()); }

 private:
  FencedDirectory& directory_;
  std::unique_ptr<File> file_;
};

absl::StatusOr<std::unique_ptr<FencedDirectory>> FencedDirectory::Take(
    const std::string& root, const Tenure& tenure, const std::vector<std::string>& appended) {
  Disk disk;
  const std::string folder = fmt::format("{}/{}{:016x}", root, kFolderPrefix, RandomId());
  RETURN_IF_ERROR(disk.MakeDirectory(folder));
  if (!tenure.owner.empty()) {
    RETURN_IF_ERROR(
        ReplaceFile(disk, folder + "/tenure", fmt::format("{} {}\n", tenure.epoch, tenure.owner)));
  }
  auto locked = LockOrDisplace(disk, root, folder, tenure, appended);
  if (absl::IsNotFound(disk.List(folder).status())) {
    return absl::AlreadyExistsError("another coordinator has just taken " + root);
  }
  if (absl::IsAlreadyExists(locked.status())) disk.Remove(folder).IgnoreError();
  RETURN_IF_ERROR(locked.status());
  return std::unique_ptr<FencedDirectory>(
      new FencedDirectory(*std::move(locked), folder, !tenure.owner.empty()));
}

FencedDirectory::FencedDirectory(std::unique_ptr<LockedDirectory> disk, std::string own_folder,
                                 bool has_owner)
    : disk_(std::move(disk)), own_folder_(std::move(own_folder)), has_owner_(has_owner) {}

FencedDirectory::~FencedDirectory() { disk_->Remove(own_folder_).IgnoreError(); }

// A file that is opened before the fence goes up is one that the successor replaces before it
// writes there, by a copy or by a new one. So the fence is looked at afterwards.
absl::StatusOr<std::unique_ptr<File>> FencedDirectory::Open(const std::string& path, Mode mode) {
  if (mode == Mode::kRead) return disk_->Open(path, mode);
  RETURN_IF_ERROR(Fence());
  if (mode == Mode::kReplace && disk_->Open(path, Mode::kRead).ok()) RETURN_IF_ERROR(Remove(path));
  absl::StatusOr<std::unique_ptr<File>> file = disk_->Open(path, Mode::kAppend);
  RETURN_IF_ERROR(Fence(file.status()));
  return std::make_unique<FencedFile>(*this, *std::move(file));
}

absl::StatusOr<std::vector<std::string>> FencedDirectory::List(const std::string& directory) {
  return disk_->List(directory);
}

absl::Status FencedDirectory::MakeDirectory(const std::string& path) {
  RETURN_IF_ERROR(Fence());
  return disk_->MakeDirectory(path);
}

absl::Status FencedDirectory::Rename(const std::string& from, const std::string& to) {
  const std::string stage = NextStage();
  ASSIGN_OR_RETURN(const bool staged, Stage(from, stage));
  if (!staged) return Fence(disk_->Rename(from, to));
  const absl::Status renamed = disk_->Rename(stage, to);
  if (!renamed.ok()) disk_->Rename(stage, from).IgnoreError();
  return Fence(renamed);
}

absl::Status FencedDirectory::Remove(const std::string& path) {
  const std::string stage = NextStage();
  const absl::StatusOr<bool> staged = Stage(path, stage);
  if (!staged.ok()) return absl::IsNotFound(staged.status()) ? absl::OkStatus() : staged.status();
  return disk_->Remove(*staged ? stage : path);
}

absl::Status FencedDirectory::SyncDirectory(const std::string& path) {
  return Fence(disk_->SyncDirectory(path));
}

absl::Status FencedDirectory::CheckInPlace() { return Fence(disk_->CheckInPlace()); }

std::string FencedDirectory::NextStage() { return fmt::format("{}/{}", own_folder_, ++stages_); }

absl::StatusOr<bool> FencedDirectory::Stage(const std::string& path, const std::string& stage) {
  const absl::Status moved = disk_->Rename(path, stage);
  RETURN_IF_ERROR(Fence(absl::IsNotFound(moved) ? moved : absl::OkStatus()));
  return moved.ok();
}

absl::Status FencedDirectory::Fence(absl::Status status) {
  Disk plain;
  const std::string& root = disk_->root();
  const std::string folder = disk_->lasting_root() + own_folder_.substr(root.size());
  if (!absl::IsNotFound(plain.List(folder).status())) return status;
  if (has_owner_ && plain.List(root).ok()) {
    return absl::CancelledError("another coordinator has taken this one's place");
  }
  return disk_->Displaced();
}

}  // namespace paceline
