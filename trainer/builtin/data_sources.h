// The files of a built-in model's data, as sources of its job that may never change.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "proto/model.pb.h"

namespace paceline {

struct DataSource {
  std::string name;  // The same for a file of images, whether it is gzipped or not.
  std::string path;
};

absl::StatusOr<std::vector<DataSource>> DataSources(const pb::DataSpec& data);

// Their checksums, as a trainer on this machine would declare them.
absl::StatusOr<google::protobuf::RepeatedPtrField<pb::Source>> ChecksumData(
    const pb::DataSpec& data);

}  // namespace paceline
