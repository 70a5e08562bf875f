// Writes what has happened into a job's status. Nothing is counted twice.
#pragma once

#include <optional>
#include <vector>

#include "operator/reconcile/reconciler.h"

namespace paceline::kube {

// How a job ends.
struct Ending {
  bool succeeded = false;
  Trouble cause;
};

void RecordProgress(const pb::Status& coordinator, pb::TrainingJobStatus& status);
void RecordQuarantines(const pb::Status& coordinator, pb::TrainingJobStatus& status);

void RecordMemoryNeeds(const pb::Status& coordinator, pb::TrainingJobStatus& status);

// Takes in the last report of a coordinator's pod that has exited.
std::optional<Ending> RecordReport(const Pod& pod, pb::TrainingJobStatus& status);

// Takes in a pod that has exited unasked. Only one that failed by itself spends a retry.
std::optional<Ending> RecordFailure(const Pod& pod, int32_t backoff_limit, absl::Time now,
                                    pb::TrainingJobStatus& status, std::vector<Event>& events);

// When a pod whose failure is recorded may be replaced.
std::optional<absl::Time> ReplacementTime(const Pod& pod, const pb::TrainingJobStatus& status);

// Drops the failures that can no longer bear on a decision.
void ForgetOldFailures(const Pods& pods, absl::Time now, pb::TrainingJobStatus& status);

// "ps-0 exited with status 1. Its last output: ..."
std::string DescribeExit(const Pod& pod);

}  // namespace paceline::kube
