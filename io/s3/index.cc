#include "io/s3/index.h"

#include <fmt/core.h>

#include <optional>
#include <set>
#include <string_view>
#include <thread>
#include <utility>

#include "core/base/status_macros.h"
#include "io/token.h"

namespace paceline::s3 {
namespace {

constexpr int kLooksPerInterval = 4;
// An attempt whose answer was lost may reach the store late, and get in the next one's way.
constexpr int kWriteAttempts = 5;

absl::Status InUse(const Bucket& bucket) {
  return absl::AlreadyExistsError(fmt::format(
      "another coordinator is using {}: end it, or use another storage.url", bucket.UrlOf()));
}

absl::Status KeepsRefusing(const Bucket& bucket) {
  return absl::UnavailableError("the store keeps refusing to replace " + bucket.UrlOf(kIndexKey));
}

bool IsSameVersion(const pb::BucketIndex& a, const pb::BucketIndex& b) {
  return a.writer() == b.writer() && a.sequence() == b.sequence();
}

// A store that ignored conditions would let two coordinators write at once.
absl::Status CheckHonoursConditions(const Bucket& bucket) {
  const std::string key = "objects/probe";
  RETURN_IF_ERROR(bucket.Put(key, ""));
  ASSIGN_OR_RETURN(const std::optional<std::string> made, bucket.PutIf(key, "", ""));
  ASSIGN_OR_RETURN(const std::optional<std::string> replaced,
                   bucket.PutIf(key, "", fmt::format("\"{:032x}\"", 0)));
  RETURN_IF_ERROR(bucket.Delete({&key, 1}));
  if (!made && !replaced) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("the store of {} ignores conditional writes (If-Match and If-None-Match), "
                  "without which a job's files are not safe there",
                  bucket.UrlOf()));
}

}  // namespace

absl::StatusOr<pb::BucketIndex> ReadIndex(const Bucket& bucket, std::string* etag) {
  ASSIGN_OR_RETURN(const Bucket::Object object, bucket.Get(kIndexKey));
  pb::BucketIndex index;
  RETURN_IF_ERROR(Unseal(kIndexFormat, object.body, bucket.UrlOf(kIndexKey), index));
  for (const pb::BucketIndex::File& file : index.files()) {
    // Paths become those of local files, and keys are read with the user's rights.
    bool is_inside = IsRelativeKey(file.path());
    for (const pb::BucketIndex::Run& run : file.runs()) is_inside &= IsRelativeKey(run.key());
    if (is_inside) continue;
    return absl::DataLossError(bucket.UrlOf(kIndexKey) + " is damaged: it names a file outside");
  }
  if (etag != nullptr) *etag = object.etag;
  return index;
}

absl::Status AwaitLapse(const Bucket& bucket, const pb::BucketIndex& index) {
  for (int look = 0; look < 3 * kLooksPerInterval && !index.released(); ++look) {
    std::this_thread::sleep_for(kLeaseInterval / kLooksPerInterval);
    ASSIGN_OR_RETURN(const pb::BucketIndex now, ReadIndex(bucket));
    if (now.released()) break;
    // One more write may have been on its way when the coordinator died.
    if (now.writer() != index.writer() || now.sequence() > index.sequence() + 1) {
      return InUse(bucket);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ListIn(const pb::BucketIndex& index,
                                                const std::string& directory) {
  const std::string start = directory.empty() ? "" : directory + "/";
  bool exists = directory.empty();
  std::set<std::string> names;
  const auto note = [&](std::string_view path) {
    if (!path.starts_with(start)) return;
    exists = true;
    path.remove_prefix(start.size());
    if (!path.empty()) names.emplace(path.substr(0, path.find('/')));
  };
  for (const pb::BucketIndex::File& file : index.files()) note(file.path());
  for (const std::string& path : index.directories()) note(path + "/");
  if (!exists) return absl::NotFoundError("the job's files have no folder " + directory);
  return std::vector(names.begin(), names.end());
}

absl::StatusOr<Lease> Lease::Take(Bucket bucket, const FencedDirectory::Tenure& tenure) {
  const auto is_predecessor = [&](const pb::BucketIndex& index) {
    return index.owner() == tenure.owner && index.epoch() <= tenure.epoch;
  };
  std::string etag;
  absl::StatusOr<pb::BucketIndex> found = ReadIndex(bucket, &etag);
  if (absl::IsNotFound(found.status())) {
    RETURN_IF_ERROR(CheckHonoursConditions(bucket));
    found = pb::BucketIndex();
  } else if (found.ok() && !is_predecessor(*found)) {
    if (found->owner() == tenure.owner) return InUse(bucket);
    RETURN_IF_ERROR(AwaitLapse(bucket, *found));
    found = ReadIndex(bucket, &etag);
  }

  const uint64_t writer = RandomId();
  // A predecessor that still lives may get a write in between.
  std::optional<uint64_t> replaced;
  for (int attempt = 0; attempt < kWriteAttempts; ++attempt, found = ReadIndex(bucket, &etag)) {
    ASSIGN_OR_RETURN(pb::BucketIndex index, std::move(found));
    if (index.writer() == writer) return Lease(std::move(bucket), std::move(index), etag);
    if (replaced.value_or(index.writer()) != index.writer()) return InUse(bucket);
    replaced = index.writer();
    index.set_owner(tenure.owner);
    index.set_epoch(tenure.epoch);
    index.set_term(index.term() + 1);
    index.set_sequence(0);
    index.set_writer(writer);
    index.clear_released();
    ASSIGN_OR_RETURN(const std::optional<std::string> written,
                     bucket.PutIf(kIndexKey, Seal(kIndexFormat, index), etag));
    if (written) return Lease(std::move(bucket), std::move(index), *written);
  }
  return KeepsRefusing(bucket);
}

Lease::Lease(Bucket bucket, pb::BucketIndex index, std::string etag)
    : bucket_(std::move(bucket)), index_(std::move(index)), etag_(std::move(etag)) {}

absl::Status Lease::Write(pb::BucketIndex next) {
  next.set_owner(index_.owner());
  next.set_epoch(index_.epoch());
  next.set_term(index_.term());
  next.set_writer(index_.writer());
  // Every attempt has other bytes, so no ETag ever comes back.
  index_.set_sequence(index_.sequence() + 1);
  next.set_sequence(index_.sequence());
  const std::string text = Seal(kIndexFormat, next);

  for (int attempt = 0; attempt < kWriteAttempts; ++attempt) {
    ASSIGN_OR_RETURN(const std::optional<std::string> written,
                     bucket_.PutIf(kIndexKey, text, etag_));
    if (written) {
      etag_ = *written;
    } else {
      std::string etag;
      const absl::StatusOr<pb::BucketIndex> stored = ReadIndex(bucket_, &etag);
      if (absl::IsNotFound(stored.status())) {
        return absl::AbortedError(bucket_.UrlOf(kIndexKey) + " was removed while the job ran");
      }
      RETURN_IF_ERROR(stored.status());
      if (stored->writer() != next.writer()) {
        return absl::CancelledError("another coordinator has taken over " + bucket_.UrlOf());
      }
      etag_ = etag;
      if (!IsSameVersion(*stored, next)) continue;
    }
    index_ = std::move(next);
    return absl::OkStatus();
  }
  return KeepsRefusing(bucket_);
}

}  // namespace paceline::s3
