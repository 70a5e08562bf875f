// `paceline coordinator`
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "core/types.h"
#include "proto/job.pb.h"
#include "services/options.h"

namespace paceline {

// Starts or resumes `job` in the directory `out`. An error means that it could not start.
absl::StatusOr<ExitStatus> RunCoordinator(const HostOptions& options, const pb::TrainingJob& job,
                                          const std::string& out);

}  // namespace paceline
