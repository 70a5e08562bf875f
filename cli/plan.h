// `paceline plan`
#pragma once

#include "absl/status/statusor.h"
#include "core/base/types.h"
#include "proto/job.pb.h"

namespace paceline {

absl::StatusOr<ExitStatus> PrintPlan(const pb::TrainingJob& job, bool one_host, bool json);

}  // namespace paceline
