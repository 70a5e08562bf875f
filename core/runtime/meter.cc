#include "core/runtime/meter.h"

#include <algorithm>
#include <utility>

#include "core/runtime/node.h"
#include "proto/insight.pb.h"

namespace paceline {

size_t Meter::AddLane() {
  lanes_.push_back({.current = {.step = open_}, .since = env_.Now()});
  return lanes_.size() - 1;
}

Meter::Hold Meter::Enter(Phase phase) {
  Count(phase, 1);
  return {this, Release{phase}};
}

void Meter::SetTask(size_t lane, Activity task) {
  lanes_[lane].task = task;
  Settle();
}

void Meter::EndTask(size_t lane, Duration data) {
  lanes_[lane].task.reset();
  Settle();
  const std::optional<Span> opening = std::exchange(lanes_[lane].opening, {});
  if (!opening) return;
  const auto& [activity, begin, end] = *opening;
  const Time loaded = begin + std::clamp(data, Duration(), end - begin);
  if (loaded > begin)
    Add(lane, {{Phase::kData, activity.step, activity.micro_batch}, begin, loaded});
  Add(lane, {activity, loaded, end});
}

void Meter::OnStep(Step step, bool moves_lanes) {
  if (step_ == step) return;
  if (step_ && step > *step_) steps_ += step - *step_;
  step_ = step;
  if (!moves_lanes) return;
  open_ = std::exchange(next_open_, Next(step));
  Settle();
}

void Meter::GoBackTo(Step step) {
  Cut();
  tracer_.GoBackTo(step);
  step_.reset();
  open_ = next_open_ = {};
  for (Lane& lane : lanes_) lane.current = {};
}

Step Meter::oldest_open() const {
  const auto step_of = [](const Lane& lane) { return lane.current.step; };
  return lanes_.empty() ? Step{} : step_of(std::ranges::min(lanes_, {}, step_of));
}

void Meter::Cut() {
  for (size_t lane = 0; lane < lanes_.size() && enabled_; ++lane) {
    EndTask(lane);
    Close(lane, env_.Now());
  }
}

void Meter::Describe(pb::Readings& readings) const {
  readings.set_job_name(tracer_.job());
  readings.set_steps(steps_);
  readings.set_micro_batches(micro_batches_);
  if (lanes_.empty()) return;
  readings.mutable_repeats()->Assign(repeats_.begin(), repeats_.end());
  // A task's time counts when it ends, since only then is its share of `data` known.
  std::array spent = spent_;
  for (const Lane& lane : lanes_) {
    if (lane.current.phase == Phase::kCompute) continue;
    spent[static_cast<size_t>(lane.current.phase)] += env_.Now() - lane.since;
  }
  for (const Duration time : spent) {
    readings.add_phase_seconds(ToSeconds(time) / static_cast<double>(lanes_.size()));
  }
}

void Meter::Count(Phase phase, int change) {
  int& holds = holds_[static_cast<size_t>(phase)];
  holds += change;
  if (holds == std::max(change, 0)) Settle();
}

Phase Meter::Background() const {
  for (const Phase phase : {Phase::kApply, Phase::kPush, Phase::kPull}) {
    if (holds_[static_cast<size_t>(phase)] > 0) return phase;
  }
  return Phase::kWait;
}

void Meter::Settle() {
  if (!enabled_) return;
  const Phase background = Background();
  if (background != Phase::kPull) open_ = next_open_;
  std::optional<Time> now;
  for (size_t i = 0; i < lanes_.size(); ++i) {
    Lane& lane = lanes_[i];
    const Activity next =
        lane.task.value_or(Activity{background, std::max(lane.current.step, open_)});
    if (next == lane.current) continue;
    if (!now) now = env_.Now();
    Close(i, *now);
    lane.current = next;
  }
}

void Meter::Close(size_t lane, Time now) {
  const Span span{lanes_[lane].current, std::exchange(lanes_[lane].since, now), now};
  if (span.activity.phase == Phase::kCompute && !lanes_[lane].opening) {
    lanes_[lane].opening = span;
  } else {
    Add(lane, span);
  }
}

void Meter::Add(size_t lane, const Span& span) {
  spent_[static_cast<size_t>(span.activity.phase)] += span.end - span.begin;
  tracer_.Add(lane, span);
}

}  // namespace paceline
