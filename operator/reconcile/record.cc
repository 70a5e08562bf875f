#include "operator/reconcile/record.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/types.h"
#include "core/spec/strategy.h"
#include "operator/reconcile/memory_needs.h"

namespace paceline::kube {
namespace {

using Failure = pb::TrainingJobStatus::Failure;

// A pod that lasted this long was not one of a series of failures.
constexpr absl::Duration kLongLife = absl::Minutes(2);
constexpr int kMaxDoublings = 5;

// The numbers and texts of a report. It came from the user's image, so it may be anything.
pb::Status ParseReport(const std::string& text) {
  const Json report = ParseJson(text);
  pb::Status status;
  status.set_state(TextAt(report, "state"));
  status.set_message(TextAt(report, "message"));
  status.set_strategy(TextAt(report, "strategy"));
  status.set_weights_digest(TextAt(report, "weightsDigest"));
  status.set_step(IntegerAt(report, "step").value_or(0));
  if (const auto steps = IntegerAt(report, "steps")) status.set_steps(*steps);
  if (const auto step = IntegerAt(report, "checkpointStep")) status.set_checkpoint_step(*step);
  if (At(report, "loss").is_number()) status.set_loss(report["loss"].get<double>());
  for (const auto& [name, value] : At(report, "metrics").items()) {
    if (value.is_number()) (*status.mutable_metrics())[name] = value.get<double>();
  }
  return status;
}

absl::Time TimeOf(const Failure& failure) {
  return ParseTime(failure.time()).value_or(absl::UnixEpoch());
}

}  // namespace

void RecordProgress(const pb::Status& coordinator, pb::TrainingJobStatus& status) {
  status.set_step(static_cast<int64_t>(coordinator.step()));
  status.set_furthest_step(std::max(status.furthest_step(), status.step()));
  if (coordinator.has_steps()) status.set_steps(static_cast<int64_t>(coordinator.steps()));
  if (coordinator.has_checkpoint_step()) {
    status.set_checkpoint_step(static_cast<int64_t>(coordinator.checkpoint_step()));
  }
  if (ParseStrategy(coordinator.strategy())) status.set_strategy(coordinator.strategy());
  if (coordinator.has_loss()) status.set_loss(coordinator.loss());
  if (!std::isfinite(status.loss())) status.clear_loss();
}

void RecordQuarantines(const pb::Status& coordinator, pb::TrainingJobStatus& status) {
  status.clear_quarantines();
  for (const pb::Quarantine& each : coordinator.quarantines()) {
    pb::TrainingJobStatus::Quarantine& entry = *status.add_quarantines();
    entry.set_process(Place{pb::ROLE_WORKER, each.worker()}.Name());
    entry.set_node(each.node());
  }
}

void RecordMemoryNeeds(const pb::Status& coordinator, pb::TrainingJobStatus& status) {
  for (auto& [role, bytes] : *status.mutable_memory_requests()) {
    const auto need = coordinator.memory_needs().find(role);
    if (need != coordinator.memory_needs().end()) bytes = RequestFor(need->second);
  }
}

std::optional<Ending> RecordReport(const Pod& pod, pb::TrainingJobStatus& status) {
  const pb::Status report = ParseReport(pod.exit->last_words);
  const bool bad_input = pod.exit->status == kExitBadInput;
  if (report.state().empty()) {
    if (!bad_input || pod.exit->disrupted) return std::nullopt;
    return Ending{.cause = {"BadInput", DescribeExit(pod)}};  // It could not even start.
  }
  RecordProgress(report, status);
  if (report.state() == "Failed") {
    return Ending{.cause = {bad_input ? "BadInput" : "TrainingFailed", report.message()}};
  }
  if (report.state() != "Succeeded") return std::nullopt;
  status.set_weights_digest(report.weights_digest());
  *status.mutable_metrics() = report.metrics();
  return Ending{.succeeded = true,
                .cause = {"Succeeded", fmt::format("trained for {} steps", report.step())}};
}

std::optional<Ending> RecordFailure(const Pod& pod, int32_t backoff_limit, absl::Time now,
                                    pb::TrainingJobStatus& status, std::vector<Event>& events) {
  // Once other pods have trained, the fault may be this one's node's.
  if (!pod.exit->hopeless.empty() && !pod.exit->disrupted && status.furthest_step() == 0) {
    return Ending{.cause = {"BadInput", fmt::format("{} cannot start: {}", pod.place.Name(),
                                                    pod.exit->hopeless)}};
  }
  auto& failures = *status.mutable_failures();
  const auto known = std::ranges::find(failures, pod.place.Name(), &Failure::process);
  Failure& failure = known == failures.end() ? *failures.Add() : *known;
  if (failure.pod_uid() == pod.uid) return std::nullopt;

  if (failure.step() < status.furthest_step()) failure.set_without_progress(0);
  failure.set_process(pod.place.Name());
  failure.set_pod_uid(pod.uid);
  failure.set_time(Timestamp(now, 3));
  failure.set_step(status.furthest_step());
  failure.set_in_a_row(pod.exit->lifetime >= kLongLife ? 1 : failure.in_a_row() + 1);
  if (pod.exit->disrupted || pod.exit->status == kExitInterrupted ||
      pod.exit->status == kExitSucceeded) {
    events.push_back({.reason = "PodDisrupted", .message = DescribeExit(pod)});
    return std::nullopt;
  }
  if (failure.without_progress() >= backoff_limit) {
    return Ending{
        .cause = {"BackoffLimitExceeded",
                  fmt::format("backoffLimit is used up ({} restarts without progress): {}",
                              backoff_limit, DescribeExit(pod))}};
  }
  failure.set_without_progress(failure.without_progress() + 1);
  status.set_restarts(status.restarts() + 1);
  events.push_back({.warning = true, .reason = "PodFailed", .message = DescribeExit(pod)});
  return std::nullopt;
}

std::optional<absl::Time> ReplacementTime(const Pod& pod, const pb::TrainingJobStatus& status) {
  const auto failure = std::ranges::find(status.failures(), pod.uid, &Failure::pod_uid);
  if (failure == status.failures().end()) return std::nullopt;
  if (failure->in_a_row() < 2) return absl::InfinitePast();
  return TimeOf(*failure) + absl::Seconds(1 << std::min(failure->in_a_row() - 2, kMaxDoublings));
}

void ForgetOldFailures(const Pods& pods, absl::Time now, pb::TrainingJobStatus& status) {
  std::set<std::string> present;
  for (const auto& pod : pods) present.insert(pod->uid);
  auto& failures = *status.mutable_failures();
  const auto is_old = [&](const Failure& failure) {
    return failure.step() < status.furthest_step() && now - TimeOf(failure) > 2 * kLongLife &&
           !present.contains(failure.pod_uid());
  };
  failures.erase(std::remove_if(failures.begin(), failures.end(), is_old), failures.end());
}

std::string DescribeExit(const Pod& pod) {
  const std::string& words = pod.exit->last_words;
  const bool is_log = !words.empty() && ParseReport(words).state().empty();
  return fmt::format("{} {}{}", pod.place.Name(), pod.exit->how,
                     is_log ? ". Its last output:\n" + words : "");
}

}  // namespace paceline::kube
