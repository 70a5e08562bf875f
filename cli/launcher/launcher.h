// `paceline run`: a job's processes on this machine, kept alive until the job ends.
//
// It does for them what a cluster would, and no more: starts them, replaces the dead and the
// frozen, and follows the wish for more or fewer workers. None outlives it, however it ends.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "proto/job.pb.h"

namespace paceline {

// Starts or resumes `job` in the directory `out`. An error means that it could not start.
absl::StatusOr<ExitStatus> Launch(const pb::TrainingJob& job, const std::string& out);

}  // namespace paceline
