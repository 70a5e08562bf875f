// What a checkpoint's manifest says of its data.
//
// The data are the arrays of core/model/contents.h, in one file or several. Each such *part* has
// what one process wrote: its floats of each array, one array after another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/checkpoint/sealed.h"
#include "core/model/contents.h"
#include "proto/storage.pb.h"

namespace paceline {

inline constexpr Format kCheckpointFormat{"paceline-checkpoint", 3};
inline constexpr const char* kManifestName = "manifest";

pb::Snapshot SnapshotOf(const pb::Manifest& manifest);
// What all its parts have together.
std::vector<Array> Contents(const pb::Manifest& manifest);
uint64_t DataBytes(const pb::Manifest& manifest);

// The part that has that snapshot, but for its checksum and partitions.
pb::Manifest::Part PartOf(const pb::Snapshot& snapshot);
// The one part that has everything, likewise.
pb::Manifest::Part WholeOf(const pb::Manifest& manifest);
// What that part has. Only the flat arrays' floats are numbered as in the whole.
std::vector<Array> Contents(const pb::Manifest& manifest, const pb::Manifest::Part& part);
uint64_t BytesOf(const std::vector<Array>& arrays);
// The name of that part's file.
std::string PartName(size_t index, size_t parts);

// Whatever passes has sizes that cannot overflow, and parts that make up its contents.
absl::Status Validate(const pb::Manifest& manifest);

}  // namespace paceline
