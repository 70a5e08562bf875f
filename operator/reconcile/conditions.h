// A job's state, and its conditions, which say the same in the form that tools wait for.
#pragma once

#include <string>
#include <vector>

#include "operator/reconcile/reconciler.h"

namespace paceline::kube {

inline constexpr const char* kStarting = "Starting";
inline constexpr const char* kRunning = "Running";
inline constexpr const char* kRestarting = "Restarting";
inline constexpr const char* kSuspending = "Suspending";
inline constexpr const char* kSuspended = "Suspended";
inline constexpr const char* kSucceeded = "Succeeded";
inline constexpr const char* kFailed = "Failed";

// The reason of a wait that is nobody's fault.
inline constexpr const char* kWaiting = "Waiting";

// Mere waits are told last. Adds an event if the state or the first reason is news.
void SetState(const std::string& state, std::vector<Trouble> troubles, absl::Time now,
              pb::TrainingJobStatus& status, std::vector<Event>& events);

// Whether the two differ in more than figures and messages, which can wait a moment.
bool IsUrgent(const pb::TrainingJobStatus& before, const pb::TrainingJobStatus& after);

}  // namespace paceline::kube
