// Decides what to do with a finished job that is run again, from what its trainers now run.
//
// If nothing has changed, the job is done as soon as one has begun its program. Otherwise they
// replay it at the final weights, until it either asks for more steps or is refused.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/checkpoint/extension.h"
#include "proto/storage.pb.h"

namespace paceline {

struct FinishedJob {
  // With the spec that is asked for now, and the stages before the job's end.
  const pb::JobState& state;
  const pb::JobSpec& recorded_spec;
  const pb::Manifest& newest;
};

struct Finding {
  // From the least conclusive to the most.
  enum class Kind : uint8_t { kNothingYet, kNeedsReplay, kSame, kLonger };

  Kind kind = Kind::kNothingYet;
  std::optional<Extension> extension;  // If it is longer.
};

// Fails with FailedPrecondition, which says what differs and how to start anew.
absl::StatusOr<Finding> Review(const FinishedJob& job, const pb::Report& worker);

}  // namespace paceline
