// The routes of the job API that read the logs of a job's pods.
#pragma once

#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "operator/api/job_calls.h"

namespace paceline::kube {

absl::StatusOr<Json> ReadLog(const JobCall& call);
// What a process has written since the cursor `after`, also if its pod has been replaced.
absl::StatusOr<Json> FollowLog(const JobCall& call);

// Of a log whose lines begin with their times, the whole lines after `time`, without that
// beginning. Moves `time` on to the last of them.
std::string LinesAfter(std::string_view log, absl::Time& time);

}  // namespace paceline::kube
