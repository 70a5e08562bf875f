#include "io/s3/pages.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <string_view>
#include <vector>

#include "core/base/status_macros.h"

namespace paceline::s3 {
namespace {

constexpr uint64_t kPageBytes = 4 << 20;
constexpr uint64_t kReadAheadBytes = 4 * kPageBytes;
// A holder's transfers hold nothing else up, so they can outwait a long spell of throttling.
constexpr Duration kHoldersPatience = std::chrono::seconds(30);

std::string PageKey(const std::string& run, uint64_t page) {
  return fmt::format("{}.{}", run, page);
}

class StoredFile final : public ReadOnlyFile {
 public:
  StoredFile(Bucket bucket, pb::BucketIndex::File file, std::string path, std::string etag)
      : bucket_(std::move(bucket)),
        file_(std::move(file)),
        path_(std::move(path)),
        etag_(std::move(etag)) {
    for (const pb::BucketIndex::Run& run : file_.runs()) size_ += run.bytes();
    size_ += file_.tail().size();
  }

  [[nodiscard]] const std::string& path() const override { return path_; }
  [[nodiscard]] uint64_t size() const override { return size_; }
  [[nodiscard]] std::string address() const override {
    const bool is_one_run =
        file_.runs_size() == 1 && file_.runs(0).page_bytes() == kPageBytes && file_.tail().empty();
    return is_one_run ? bucket_.UrlOf(file_.runs(0).key()) : "";
  }

  absl::Status Read(uint64_t offset, std::span<std::byte> out) override {
    if (offset > size_ || out.size() > size_ - offset) {
      return absl::DataLossError(path_ + " ends too early");
    }
    if (offset >= buffered_at_ && offset < buffered_at_ + buffer_.size()) {
      const size_t known = std::min(out.size(), buffered_at_ + buffer_.size() - offset);
      std::copy_n(&buffer_[offset - buffered_at_], known, out.begin());
      offset += known;
      out = out.subspan(known);
    }
    if (out.empty()) return absl::OkStatus();

    // The more small reads have followed each other, the further it reads ahead.
    const bool goes_on = offset == fetched_to_ && out.size() <= kPageBytes;
    if (!goes_on) streak_ = 0;
    const uint64_t ahead = std::min({streak_, kReadAheadBytes, size_ - offset - out.size()});
    std::vector<std::byte> bytes(ahead > 0 ? out.size() + ahead : 0);
    RETURN_IF_ERROR(Fetch(offset, ahead > 0 ? bytes : out));
    std::copy_n(bytes.begin(), std::min(bytes.size(), out.size()), out.begin());
    buffer_ = std::move(bytes);
    buffered_at_ = offset;
    fetched_to_ = offset + out.size() + ahead;
    if (out.size() <= kPageBytes) streak_ += out.size() + ahead;
    return absl::OkStatus();
  }

 private:
  struct Request {
    std::string key;
    uint64_t offset = 0;
    std::span<std::byte> out;
  };

  absl::Status Fetch(uint64_t offset, std::span<std::byte> out) {
    std::vector<Request> requests;
    for (const pb::BucketIndex::Run& run : file_.runs()) {
      while (offset < run.bytes() && !out.empty()) {
        // An object without pages is read in parallel too.
        const uint64_t stride = run.page_bytes() > 0 ? run.page_bytes() : kPageBytes;
        const auto part = out.first(
            std::min<uint64_t>({out.size(), stride - offset % stride, run.bytes() - offset}));
        requests.push_back(run.page_bytes() > 0
                               ? Request{PageKey(run.key(), offset / stride), offset % stride, part}
                               : Request{run.key(), offset, part});
        offset += part.size();
        out = out.subspan(part.size());
      }
      if (!out.empty()) offset -= run.bytes();
    }
    if (!out.empty()) std::memcpy(out.data(), &file_.tail()[offset], out.size());
    absl::Status status = InParallel(requests.size(), [&](size_t i) {
      return bucket_.Read(requests[i].key, requests[i].offset, requests[i].out, etag_);
    });
    if (status.ok() || absl::IsDataLoss(status)) return status;
    if (!absl::IsNotFound(status)) return absl::UnavailableError(status.message());
    return absl::DataLossError(fmt::format("{} is damaged, or has just been deleted: {}", path_,
                                           std::string(status.message())));
  }

  Bucket bucket_;
  pb::BucketIndex::File file_;
  std::string path_;
  std::string etag_;
  uint64_t size_ = 0;

  std::vector<std::byte> buffer_;
  uint64_t buffered_at_ = 0;
  uint64_t fetched_to_ = 0;
  uint64_t streak_ = 0;  // In bytes.
};

}  // namespace

pb::BucketIndex::Run PagedRun(std::string key, uint64_t bytes) {
  pb::BucketIndex::Run run;
  run.set_key(std::move(key));
  run.set_bytes(bytes);
  run.set_page_bytes(kPageBytes);
  return run;
}

RunWriter::RunWriter(Bucket bucket, std::string key)
    : bucket_(std::move(bucket)), key_(std::move(key)), url_(bucket_.UrlOf(key_)) {}

absl::Status RunWriter::Read(uint64_t /*offset*/, std::span<std::byte> /*out*/) {
  return absl::FailedPreconditionError(url_ + " is open only for writing");
}

absl::Status RunWriter::Append(std::span<const std::byte> bytes) {
  constexpr uint64_t kBatchBytes = kConnections * kPageBytes;
  if (stored_ % kPageBytes != 0) return absl::FailedPreconditionError(url_ + " has ended");
  while (!bytes.empty()) {
    const size_t taken = std::min(bytes.size(), kBatchBytes - pending_.size());
    if (pending_.size() + taken > kPageBytes) pending_.reserve(kBatchBytes);
    pending_.append(reinterpret_cast<const char*>(bytes.data()), taken);
    bytes = bytes.subspan(taken);
    if (pending_.size() == kBatchBytes) RETURN_IF_ERROR(Sync());
  }
  return absl::OkStatus();
}

absl::Status RunWriter::Truncate(uint64_t /*size*/) {
  return absl::FailedPreconditionError(url_ + " cannot be shortened");
}

absl::Status RunWriter::Sync() {
  const absl::Status status =
      InParallel((pending_.size() + kPageBytes - 1) / kPageBytes, [&](size_t i) {
        return bucket_.Put(PageKey(key_, stored_ / kPageBytes + i),
                           std::string_view(pending_).substr(i * kPageBytes, kPageBytes));
      });
  if (!status.ok()) return absl::UnavailableError(status.message());
  stored_ += pending_.size();
  pending_.clear();
  return absl::OkStatus();
}

std::unique_ptr<File> ReadStored(Bucket bucket, pb::BucketIndex::File file, std::string path,
                                 std::string etag) {
  return std::make_unique<StoredFile>(std::move(bucket), std::move(file), std::move(path),
                                      std::move(etag));
}

absl::StatusOr<std::unique_ptr<File>> BucketFiles::Create(const std::string& address) {
  ASSIGN_OR_RETURN(const auto place, Locate(address));
  return std::make_unique<RunWriter>(place.first, place.second);
}

absl::StatusOr<std::unique_ptr<File>> BucketFiles::Open(const std::string& address, uint64_t size) {
  ASSIGN_OR_RETURN(const auto place, Locate(address));
  pb::BucketIndex::File file;
  *file.add_runs() = PagedRun(place.second, size);
  return ReadStored(place.first, std::move(file), address);
}

absl::StatusOr<std::pair<Bucket, std::string>> BucketFiles::Locate(const std::string& address) {
  ASSIGN_OR_RETURN(const S3Url url, ParseS3Url(address));
  const std::scoped_lock lock(mutex_);
  if (!buckets_.contains(url.bucket)) {
    ASSIGN_OR_RETURN(const Bucket bucket, Bucket::Open(address, kHoldersPatience, stop_));
    buckets_.emplace(url.bucket, bucket.At(""));
  }
  return std::pair(buckets_.at(url.bucket), url.key);
}

}  // namespace paceline::s3
