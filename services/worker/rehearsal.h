// Starts one of a job's trainers, without the job, to learn what its model is.
#pragma once

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "proto/model.pb.h"

namespace paceline {

struct Rehearsal {
  pb::Declaration declaration;
  // Empty if this machine has no room for the initial weights.
  pb::Survey survey;
};

// For a resolved spec. The error is InvalidArgument if the trainer cannot run, Aborted if it
// fails, and Cancelled after a signal.
absl::StatusOr<Rehearsal> Rehearse(const pb::JobSpec& spec);

}  // namespace paceline
