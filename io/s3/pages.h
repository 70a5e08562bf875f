// Files as objects that never change. A long run of bytes is cut into pages, each an object of its
// own, so that they move in parallel and a failure repeats only one.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <stop_token>
#include <string>
#include <utility>

#include "core/checkpoint/file_system.h"
#include "io/s3/bucket.h"
#include "proto/bucket.pb.h"

namespace paceline::s3 {

// The run that a RunWriter makes of so many bytes.
pb::BucketIndex::Run PagedRun(std::string key, uint64_t bytes);

// Writes one run. After an error it is of no more use.
class RunWriter final : public File {
 public:
  RunWriter(Bucket bucket, std::string key);

  [[nodiscard]] const std::string& path() const override { return url_; }
  [[nodiscard]] uint64_t size() const override { return stored_ + pending_.size(); }
  absl::Status Read(uint64_t offset, std::span<std::byte> out) override;
  absl::Status Append(std::span<const std::byte> bytes) override;
  absl::Status Truncate(uint64_t size) override;
  // Ends the run: nothing may be appended afterwards.
  absl::Status Sync() override;

  // The last bytes, which are not in the store yet.
  [[nodiscard]] const std::string& pending() const { return pending_; }

 private:
  Bucket bucket_;
  std::string key_;
  std::string url_;
  uint64_t stored_ = 0;
  std::string pending_;
};

// It reads ahead of small reads that follow each other, and otherwise only what it is asked for.
// `path` is for messages, and `etag` for a file that is one object, which others might replace.
std::unique_ptr<File> ReadStored(Bucket bucket, pb::BucketIndex::File file, std::string path,
                                 std::string etag = "");

// A file's address is the URL of its run. Calls fail soon after `stop`.
class BucketFiles final : public SharedFiles {
 public:
  explicit BucketFiles(std::stop_token stop) : stop_(std::move(stop)) {}

  absl::StatusOr<std::unique_ptr<File>> Create(const std::string& address) override;
  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& address, uint64_t size) override;

 private:
  // The whole bucket, and the address's key in it.
  absl::StatusOr<std::pair<Bucket, std::string>> Locate(const std::string& address);

  std::stop_token stop_;
  std::mutex mutex_;
  std::map<std::string, Bucket> buckets_;
};

}  // namespace paceline::s3
