// The object `index`, which says what files a job has and which objects hold their bytes.
//
// It is the only object whose change means anything, and it is written only over the version that
// its writer knows. So any number of changes to the files happen at once or not at all, and a
// coordinator that has been replaced can make none.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/checkpoint/sealed.h"
#include "io/posix/fenced_directory.h"
#include "io/s3/bucket.h"
#include "proto/bucket.pb.h"

namespace paceline::s3 {

inline constexpr Format kIndexFormat{"paceline-index", 1};
inline constexpr const char* kIndexKey = "index";

// A store has no locks. So a coordinator writes the index at least this often, and one that has not
// for three times as long is taken for dead.
inline constexpr Duration kLeaseInterval = std::chrono::seconds(2);

// NotFound if there is none, and DataLoss if it is damaged or is something else.
absl::StatusOr<pb::BucketIndex> ReadIndex(const Bucket& bucket, std::string* etag = nullptr);
// Fails with AlreadyExists if the coordinator that has written `index` goes on writing.
absl::Status AwaitLapse(const Bucket& bucket, const pb::BucketIndex& index);

// The names in a directory of the index, or NotFound. The root is "".
absl::StatusOr<std::vector<std::string>> ListIn(const pb::BucketIndex& index,
                                                const std::string& directory);

// The right to write the index. One thread at a time may use it.
class Lease {
 public:
  // Fails with AlreadyExists while a coordinator lives that it may not take over from. It may take
  // over from any of the same owner whose epoch is no higher.
  static absl::StatusOr<Lease> Take(Bucket bucket, const FencedDirectory::Tenure& tenure);

  // As it was last written.
  [[nodiscard]] const pb::BucketIndex& index() const { return index_; }

  // Stores the files, directories and `released` of `next`. Fails with Cancelled once another has
  // taken over, and with Aborted if the index is gone. After any other error it may yet be stored.
  absl::Status Write(pb::BucketIndex next);

 private:
  Lease(Bucket bucket, pb::BucketIndex index, std::string etag);

  Bucket bucket_;
  pb::BucketIndex index_;
  std::string etag_;
};

}  // namespace paceline::s3
