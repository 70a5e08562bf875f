#include "core/worker/task_watch.h"

#include <utility>

namespace paceline {

bool TaskWatch::Begin(const pb::Task& task) {
  const Step step = round_.value_or(Step{task.step()});
  if (task.kind() == pb::Task::KIND_COMPUTE) {
    task_ = {Phase::kCompute, step, MicroBatch{task.micro_batch()}};
  } else if (task.kind() == pb::Task::KIND_APPLY) {
    task_ = {Phase::kApply, step};
  } else if (task.kind() == pb::Task::KIND_REDUCE) {
    task_ = {Phase::kPush, step};
  } else {
    return false;
  }
  began_ = env_.Now();
  env_.meter().SetTask(lane_, *task_);
  // A check would have a profile count each operator twice.
  return !task.recompute() && env_.meter().tracer().Wants(step);
}

void TaskWatch::SetLookingUp(bool looking_up) {
  if (!task_) return;
  Activity activity = *task_;
  if (looking_up) activity.phase = Phase::kPull;
  env_.meter().SetTask(lane_, activity);
}

bool TaskWatch::AddEvents(std::string_view events) {
  return !task_ || env_.meter().tracer().AddEvents(lane_, task_->step, events);
}

Duration TaskWatch::End(const pb::Outcome& outcome) {
  const Duration took = busy();
  if (task_ && task_->phase == Phase::kCompute) {
    pace_.Add(took, began_ + took);
    env_.meter().OnMicroBatch();
  }
  if (std::exchange(task_, {})) env_.meter().EndTask(lane_, Duration(outcome.data_nanoseconds()));
  return took;
}

void TaskWatch::Abort() {
  if (std::exchange(task_, {})) env_.meter().EndTask(lane_);
}

Duration TaskWatch::busy() const {
  return task_ && task_->phase == Phase::kCompute ? env_.Now() - began_ : Duration();
}

}  // namespace paceline
