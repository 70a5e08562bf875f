// A job's files in a bucket, for the one coordinator that may change them. Paths are relative.
//
// Changes are made in memory, and any sync makes all of them durable with one write of the index.
// Once another coordinator has taken over, syncs fail with Cancelled. Any thread may call it, and
// it must outlive its files.
//
// A file that is opened with kAppend is a log, whose last bytes are in the index itself. One that
// is opened with kReplace is written once, and has its bytes from its Sync() or Adopt() on.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "core/checkpoint/file_system.h"
#include "core/runtime/timeouts.h"
#include "io/s3/index.h"

namespace paceline::s3 {

class BucketDirectory final : public FileSystem {
 public:
  // As in Lease.
  static absl::StatusOr<std::unique_ptr<BucketDirectory>> Take(
      const Bucket& bucket, const FencedDirectory::Tenure& tenure, const Timeouts& timeouts);
  BucketDirectory(const BucketDirectory&) = delete;
  BucketDirectory& operator=(const BucketDirectory&) = delete;
  // Stores what is left, and lets the next coordinator start at once.
  ~BucketDirectory() override;

  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path, Mode mode) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& directory) override;
  absl::Status MakeDirectory(const std::string& path) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status Remove(const std::string& path) override;
  absl::Status SyncDirectory(const std::string& path) override;
  absl::Status CheckInPlace() override;

  // Makes `path` a copy of `source` that is also the object of that name, for other programs.
  absl::Status Publish(const std::string& path, File& source);
  // Durably removes such a file, and then its object.
  absl::Status Withdraw(const std::string& path);

  // As they are now, durable or not.
  [[nodiscard]] pb::BucketIndex Contents();
  [[nodiscard]] const Bucket& bucket() const { return bucket_; }

 private:
  struct Node {
    pb::BucketIndex::File content;  // Without its path.
    uint64_t truncations = 0;
    bool is_listed = false;  // An index may have it, so a sync of it has to write another.
  };
  class Log;
  class Blob;
  // While it lives, the objects under a new key are not swept.
  class Claim;

  BucketDirectory(Bucket bucket, Lease lease, const Timeouts& timeouts);

  [[nodiscard]] pb::BucketIndex ContentsLocked() const;
  // Runs `change` under the lock.
  void Change(const std::function<void()>& change);
  absl::Status Sync(const Node& node);
  // Writes the index, if anything has changed or if it is `forced`.
  absl::Status Commit(bool forced = false, bool released = false);
  // Moves the long tails of logs into objects.
  absl::Status SealTails();
  // Deletes the objects that no index can come to name.
  absl::Status Sweep();
  void RenewLease();

  Bucket bucket_;
  Timeouts timeouts_;
  const uint64_t term_;
  const uint64_t writer_;

  std::timed_mutex committing_;  // Is taken before mutex_.
  Lease lease_;                  // Guarded by committing_.

  std::mutex mutex_;
  // Guarded by mutex_.
  std::map<std::string, std::shared_ptr<Node>> files_;
  std::set<std::string> directories_;
  uint64_t version_ = 0;
  uint64_t stored_version_ = 0;
  Time last_commit_{};
  absl::Status last_error_;
  uint64_t runs_ = 0;
  std::set<std::string> claimed_;
  std::set<std::string> indexed_;  // The runs of every index that may be the stored one.
  bool has_garbage_ = true;

  std::jthread renewer_;
  std::jthread sweeper_;
};

}  // namespace paceline::s3
