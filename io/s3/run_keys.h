// The keys of a job's runs of bytes. Each says which coordinator has made it, and none is used
// twice.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "io/s3/bucket.h"

namespace paceline::s3 {

struct RunKey {
  // As in pb::BucketIndex.
  uint64_t term = 0;
  uint64_t writer = 0;
  uint64_t number = 0;  // Among that coordinator's.

  [[nodiscard]] std::string ToString() const;
};

// Deletes the pages of the runs that are chosen. No object that is named otherwise is touched.
absl::Status DeleteRuns(const Bucket& bucket, const std::function<bool(const RunKey&)>& is_chosen);

}  // namespace paceline::s3
