#include "io/s3/stored_job.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "core/base/status_macros.h"
#include "core/checkpoint/file_names.h"
#include "core/checkpoint/foreign_files.h"
#include "io/posix/error.h"
#include "io/s3/bucket_directory.h"
#include "io/s3/mirror.h"
#include "io/s3/run_keys.h"

namespace paceline {
namespace {

constexpr size_t kMaxNoteBytes = 4096;

std::string NotePath(const std::string& root) { return root + "/storage"; }

// Empty if there is no note of ours.
std::string NotedUrl(FileSystem& files, const std::string& root) {
  std::string url = ReadFile(files, NotePath(root), kMaxNoteBytes).value_or("");
  absl::StripTrailingAsciiWhitespace(&url);
  return IsS3Url(url) ? url : "";
}

absl::Status CheckBucketIsFree(const s3::Bucket& bucket) {
  ASSIGN_OR_RETURN(s3::Bucket::Listing listing, bucket.List("", /*one_level=*/true));
  std::erase_if(listing.keys, [](const std::string& key) {
    return key != kJobStateName && key != kModelName && key != kResultName;
  });
  if (listing.keys.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("{} already has {}, which this job would overwrite. Give another storage.url",
                  bucket.UrlOf(), fmt::join(listing.keys, ", ")));
}

// No other directory, on any machine, has the same identity at the same time.
absl::StatusOr<std::string> IdentifyDirectory(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string boot,
                   ReadInput("/proc/sys/kernel/random/boot_id", kMaxNoteBytes));
  struct stat directory {};
  if (stat(path.c_str(), &directory) < 0) return SystemError("read", path);
  return fmt::format("{:.36}:{}:{}", boot, directory.st_dev, directory.st_ino);
}

// Makes the local files those of the bucket.
absl::Status CopyOut(s3::BucketDirectory& stored, FileSystem& local, const std::string& root) {
  for (const char* name : {kJobStateName, kLedgerName, kEventsName, kResultName, kModelName}) {
    if (stored.Open(name, FileSystem::Mode::kRead).ok()) continue;
    RETURN_IF_ERROR(local.Remove(root + "/" + name));
  }
  pb::BucketIndex contents = stored.Contents();
  // Without `job`, the next coordinator would take the others for somebody else's files.
  std::ranges::partition(*contents.mutable_files(),
                         [](auto& file) { return file.path() == kJobStateName; });
  for (const pb::BucketIndex::File& entry : contents.files()) {
    if (!s3::HasLocalCopy(entry.path()) || entry.path().ends_with(".partial")) continue;
    const std::filesystem::path path = root + "/" + entry.path();
    RETURN_IF_ERROR(local.MakeDirectory(path.parent_path()));
    ASSIGN_OR_RETURN(const auto file, stored.Open(entry.path(), FileSystem::Mode::kRead));
    const absl::Status copied = CopyFile(*file, local, path);
    if (entry.path() != kModelName || !absl::IsDataLoss(copied)) {
      RETURN_IF_ERROR(copied);
    } else if (const auto model = local.Open(path, FileSystem::Mode::kRead); model.ok()) {
      // Somebody has deleted the object. If this copy is not the result's, it is exported again.
      RETURN_IF_ERROR(stored.Publish(kModelName, **model));
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string HomeOf(const std::string& directory) {
  if (IsS3Url(directory)) return directory.substr(0, directory.find_last_not_of('/') + 1);
  Disk disk;
  const std::string url = NotedUrl(disk, directory);
  return url.empty() ? directory : url;
}

absl::Status CheckStorage(const std::string& root, const pb::JobSpec& spec) {
  Disk disk;
  const std::string noted = NotedUrl(disk, root);
  const std::string url = spec.storage().has_url() ? HomeOf(spec.storage().url()) : "";
  if (!noted.empty() && noted != url) {
    return absl::FailedPreconditionError(fmt::format(
        "{} holds a job whose storage.url is {}. Give that, or another --out", root, noted));
  }
  if (url.empty()) return absl::OkStatus();
  if (noted.empty() && HoldsAJob(disk, root)) {
    return absl::FailedPreconditionError(fmt::format(
        "{} holds a job that has no storage.url. Leave that out, or give another --out", root));
  }
  if (noted.empty()) RETURN_IF_ERROR(CheckNamesAreFree(disk, root, {"storage"}));

  ASSIGN_OR_RETURN(const s3::Bucket bucket, s3::Bucket::Open(url, Timeouts(spec).store_call));
  absl::Status index = s3::ReadIndex(bucket).status();
  if (!absl::IsNotFound(index)) return index;
  if (noted.empty()) return CheckBucketIsFree(bucket);
  return absl::FailedPreconditionError(fmt::format(
      "{} no longer has the files of the job in {}. Give another --out to start it anew", url,
      root));
}

absl::StatusOr<std::unique_ptr<FileSystem>> TakeStoredJob(FileSystem& local,
                                                          const std::string& root,
                                                          const pb::JobSpec& spec,
                                                          FencedDirectory::Tenure tenure) {
  const Timeouts timeouts(spec);
  ASSIGN_OR_RETURN(const s3::Bucket bucket,
                   s3::Bucket::Open(spec.storage().url(), timeouts.store_call));
  if (tenure.owner.empty()) {
    // The lock on this directory shows that whoever had it before is dead.
    ASSIGN_OR_RETURN(tenure.owner, IdentifyDirectory(root));
  }
  ASSIGN_OR_RETURN(auto stored, s3::BucketDirectory::Take(bucket, tenure, timeouts));
  RETURN_IF_ERROR(ReplaceFile(local, NotePath(root), bucket.UrlOf() + "\n"));
  RETURN_IF_ERROR(CopyOut(*stored, local, root));
  return s3::Mirror(local, root, std::move(stored));
}

absl::Status DeleteStoredJob(const std::string& url, const std::string& owner) {
  ASSIGN_OR_RETURN(const s3::Bucket bucket, s3::Bucket::Open(url, Timeouts().store_transfer));
  const absl::StatusOr<pb::BucketIndex> index = s3::ReadIndex(bucket);
  if (absl::IsNotFound(index.status())) return absl::NotFoundError(url + " holds no job");
  RETURN_IF_ERROR(index.status());
  if (!owner.empty() && index->owner() != owner) {
    return absl::FailedPreconditionError(fmt::format(
        "another job has gone on with the files at {}. To delete them, give that URL for the name",
        url));
  }
  RETURN_IF_ERROR(s3::AwaitLapse(bucket, *index));
  RETURN_IF_ERROR(s3::DeleteRuns(bucket, [](const s3::RunKey&) { return true; }));
  RETURN_IF_ERROR(bucket.Delete(std::array<std::string, 2>{kModelName, kResultName}));
  // Last, so that an attempt that has failed can be made again.
  return bucket.Delete(std::array<std::string, 1>{s3::kIndexKey});
}

}  // namespace paceline
