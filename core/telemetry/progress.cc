#include "core/telemetry/progress.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "core/base/median.h"
#include "proto/status.pb.h"

namespace paceline {
namespace {

constexpr double kRateWindowSeconds = 0.5;
constexpr size_t kRecentDurations = 15;
// What a step takes beyond both of these is time lost.
constexpr double kUsualStepsAllowed = 3;
constexpr double kSecondsAllowed = 0.25;

}  // namespace

Progress::Progress(Step step) : step_(step), furthest_(step) {
  readings_.mutable_step_durations()->Resize(kStepDurationBounds.size() + 1, 0);
}

void Progress::MoveTo(Step step) {
  if (step < step_) readings_.set_replayed_steps(readings_.replayed_steps() + (step_ - step));
  step_ = step;
  furthest_ = std::max(furthest_, step);
  last_time_ = finite_loss_ = samples_per_second_ = steps_per_second_ = std::nullopt;
  window_seconds_ = window_samples_ = window_steps_ = 0;
}

bool Progress::Add(const pb::StepRecord& record, Time now) {
  if (record.step() <= step_) return false;
  step_ = Step{record.step()};
  first_heard_ = first_heard_.value_or(now);
  last_heard_ = now;
  AddValues(record);
  if (const std::optional<double> before = std::exchange(last_time_, record.time())) {
    AddDuration(std::max(record.time() - *before, 0.0), record);
  }
  furthest_ = std::max(furthest_, step_);
  return true;
}

void Progress::Describe(pb::Status& status, Time now) const {
  status.set_step(step_);
  if (finite_loss_) status.set_loss(*finite_loss_);
  if (staleness_) status.set_staleness(*staleness_);
  if (samples_per_second_) status.set_samples_per_second(*samples_per_second_);
  if (steps_per_second_) status.set_steps_per_second(*steps_per_second_);
  if (!first_heard_ || now == *first_heard_) return;
  // The open step is given the benefit of the doubt.
  const double open = std::min(ToSeconds(now - last_heard_), usual_seconds_);
  status.set_goodput(
      std::min((readings_.productive_seconds() + open) / ToSeconds(now - *first_heard_), 1.0));
}

void Progress::AddValues(const pb::StepRecord& record) {
  readings_.set_time(record.time());
  readings_.set_learning_rate(record.lr());
  readings_.set_gradient_norm(record.grad_norm());
  readings_.set_samples(readings_.samples() + record.samples());
  readings_.set_skipped_steps(readings_.skipped_steps() + (record.skipped() ? 1 : 0));
  if (std::isfinite(record.loss())) finite_loss_ = record.loss();
  if (std::isfinite(record.loss()) || record.nonfinite_loss()) readings_.set_loss(record.loss());
  if (record.nonfinite_loss()) readings_.set_nonfinite_losses(readings_.nonfinite_losses() + 1);
  for (const pb::Contribution& contribution : record.contributions()) {
    if (contribution.has_staleness()) staleness_ = contribution.staleness();
  }
  Logged logged = record.logged();
  if (!names_.Apply(logged)) warning_ = names_.Warning();
  for (const auto& [name, value] : logged) (*readings_.mutable_logged())[name] = value;
}

void Progress::AddDuration(double seconds, const pb::StepRecord& record) {
  const auto bucket = std::ranges::lower_bound(kStepDurationBounds, seconds);
  ++*(readings_.mutable_step_durations()->begin() + (bucket - kStepDurationBounds.begin()));
  readings_.set_step_seconds(readings_.step_seconds() + seconds);

  // In `easgd`, the steps of one push share a time.
  if (seconds > 0) {
    if (recent_durations_.size() == kRecentDurations) recent_durations_.pop_front();
    recent_durations_.push_back(seconds);
    usual_seconds_ = LowerMedian<double>({recent_durations_.begin(), recent_durations_.end()});
  }
  if (step_ > furthest_) {
    const double allowed = std::max(kUsualStepsAllowed * usual_seconds_, kSecondsAllowed);
    readings_.set_productive_seconds(readings_.productive_seconds() + std::min(seconds, allowed));
  }

  window_samples_ += static_cast<double>(record.samples());
  ++window_steps_;
  window_seconds_ += seconds;
  if (window_seconds_ < kRateWindowSeconds) return;
  samples_per_second_ = window_samples_ / window_seconds_;
  steps_per_second_ = window_steps_ / window_seconds_;
  window_seconds_ = window_samples_ = window_steps_ = 0;
}

}  // namespace paceline
