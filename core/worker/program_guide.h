// Takes a worker's trainers through all of their program that is not a step: past the stages that
// are over, through calls that run once, and to the end. See core/model/agenda.h.
#pragma once

#include <deque>
#include <optional>

#include "core/worker/driver.h"
#include "core/worker/trainer.h"

namespace paceline {

class ProgramGuide {
 public:
  // Keeps the references.
  ProgramGuide(DriverContext& context, std::deque<Trainer>& trainers)
      : context_(context), trainers_(trainers) {}

  // Restarts the trainers that have exited and left a stage undone.
  void CheckExits(Step furthest);
  // Gives idle trainers their tasks. The worker has the whole weights of `step`.
  void Advance(Step step);
  // For a call that runs once, or a finishing task, that has gone well.
  void OnResult(const Trainer& trainer, TaskResult result);

  // Sends the coordinator that extent, if a trainer here has left the job's final weights.
  void ServeFinalWeights(const pb::Extent& extent);

  // Adds the stage that a trainer has reached beyond the plan, and the chief's results.
  void FillReport(pb::Report& report) const;

 private:
  [[nodiscard]] const pb::Plan& plan() const { return context_.plan(); }
  void Proceed(Trainer& trainer, Step step);
  void MaybeCall(Trainer& trainer);
  // For a job of one declared loop.
  void MaybeFinish(Step step);
  // Null unless a trainer here has left those that the job ends with.
  [[nodiscard]] const Slice* FinalWeights() const;
  [[nodiscard]] bool HasMadeTheCall() const;
  [[nodiscard]] pb::Task TaskAfter(pb::Task::Kind kind, Step step) const;

  DriverContext& context_;
  std::deque<Trainer>& trainers_;
  std::optional<pb::Proposal> call_;  // The last that ran here, with its result.
  std::optional<pb::Outcome> results_;
};

}  // namespace paceline
