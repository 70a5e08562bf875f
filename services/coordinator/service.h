// `paceline coordinator`
#pragma once

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "proto/job.pb.h"
#include "services/options.h"

namespace paceline {

// Starts or resumes `job`. An error means that it could not start.
absl::StatusOr<ExitStatus> RunCoordinator(const HostOptions& host_options,
                                          const CoordinatorOptions& options,
                                          const pb::TrainingJob& job);

}  // namespace paceline
