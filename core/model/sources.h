// Compares the files that decide what trainers compute: a program's, and a built-in model's data.
//
// Only files that both lists name are compared. A program that reads another file has changed too,
// while one that merely finds a cache of its own has not.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "proto/model.pb.h"

namespace paceline {

using Sources = google::protobuf::RepeatedPtrField<pb::Source>;

inline constexpr int kMaxSources = 4096;

// Each as "train.py has changed".
std::vector<std::string> Changes(const Sources& recorded, const Sources& now);

// Fails with FailedPrecondition if one has changed that may not.
absl::Status CheckFixedSources(const Sources& recorded, const Sources& now);

}  // namespace paceline
