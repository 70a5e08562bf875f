#include "operator/reconcile/conditions.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/utf8.h"
#include "core/spec/json.h"

namespace paceline::kube {
namespace {

using Condition = pb::TrainingJobStatus::Condition;

constexpr size_t kMaxNamedTroubles = 3;
constexpr size_t kMaxTroubleBytes = 2560;

std::string MessageOf(const std::vector<Trouble>& troubles) {
  std::string message;
  for (size_t i = 0; i < std::min(troubles.size(), kMaxNamedTroubles); ++i) {
    message += (i == 0 ? "" : "; ") + Abridge(troubles[i].message, kMaxTroubleBytes);
  }
  if (troubles.size() <= kMaxNamedTroubles) return message;
  return fmt::format("{}; and {} more", message, troubles.size() - kMaxNamedTroubles);
}

std::string Essence(pb::TrainingJobStatus status) {
  status.clear_message();
  status.clear_step();
  status.clear_furthest_step();
  status.clear_checkpoint_step();
  status.clear_loss();
  status.clear_workers();
  status.clear_conditions();
  return ToJson(status);
}

}  // namespace

void SetState(const std::string& state, std::vector<Trouble> troubles, absl::Time now,
              pb::TrainingJobStatus& status, std::vector<Event>& events) {
  // Mere waits come last.
  const auto is_wait = [](const Trouble& each) { return each.reason == kWaiting; };
  std::vector<Trouble> waits;
  std::ranges::copy_if(troubles, std::back_inserter(waits), is_wait);
  std::erase_if(troubles, is_wait);
  troubles.insert(troubles.end(), waits.begin(), waits.end());
  const std::string message = MessageOf(troubles);
  const bool troubled = !troubles.empty() && troubles[0].reason != kWaiting;
  const std::string reason = troubled ? troubles[0].reason : state;

  auto& conditions = *status.mutable_conditions();
  if (status.state() != state && (state != kFailed || !troubled)) {
    events.push_back(
        {.reason = state,
         .message = troubled || message.empty() ? "the job is now " + state : message});
  }
  if (troubled && reason != state && (conditions.empty() || conditions[0].reason() != reason)) {
    events.push_back({.warning = true, .reason = reason, .message = message});
  }
  status.set_state(state);
  message.empty() ? status.clear_message() : status.set_message(message);

  // Running is always there, to say why not. The others appear when they first hold.
  for (const char* type : {kRunning, kRestarting, kSuspended, kSucceeded, kFailed}) {
    const bool holds = state == type;
    const bool explains = holds || std::string_view(type) == kRunning;
    const auto found = std::ranges::find(conditions, type, &Condition::type);
    if (found == conditions.end() && !explains) continue;
    Condition& condition = found == conditions.end() ? *conditions.Add() : *found;
    const char* truth = holds ? "True" : "False";
    if (condition.status() != truth) condition.set_last_transition_time(Timestamp(now));
    condition.set_type(type);
    condition.set_status(truth);
    condition.set_reason(explains ? reason : state);
    condition.set_message(explains ? message : "");
  }
}

bool IsUrgent(const pb::TrainingJobStatus& before, const pb::TrainingJobStatus& after) {
  return Essence(before) != Essence(after);
}

}  // namespace paceline::kube
