#include "core/worker/program_guide.h"

#include <algorithm>
#include <utility>

#include "core/checkpoint/final_weights.h"
#include "core/model/mode.h"

namespace paceline {
namespace {

// Whether the program has passed over work that is the chief's, and that the next stage must await.
bool AwaitsChief(const Program& program) {
  return program.stage() != nullptr && program.stage()->by_chief() && !program.was_chief();
}

}  // namespace

// A call that runs once is recorded only when it has returned, but the plan has a runner from when
// any trainer reaches it.
void ProgramGuide::CheckExits(Step furthest) {
  for (Trainer& trainer : trainers_) {
    if (!trainer.done() || !IsStaged(plan().declaration())) continue;
    const int passed = trainer.program().passed();
    const bool goes_on = passed < plan().stages_size()
                             ? plan().stages(passed).kind() != pb::Stage::KIND_END
                             : plan().runner() != 0;
    if (goes_on) trainer.OnEarlyExit(plan().spec(), furthest);
  }
}

void ProgramGuide::Advance(Step step) {
  if (!IsStaged(plan().declaration())) return MaybeFinish(step);
  for (Trainer& trainer : trainers_) {
    if (trainer.ready() && !trainer.program().has_state()) continue;
    if (trainer.program().passed() < plan().stages_size()) {
      Proceed(trainer, step);
      continue;
    }
    // Its exit does not end the job, so it has to run the end again, as the chief.
    if (context_.IsChief(trainer) && !trainer.program().was_chief()) trainer.Revive();
    if (context_.IsChief(trainer) && trainer.idle() && AwaitsChief(trainer.program())) {
      trainer.StartOver();
    }
    if (step == context_.exchange.newest()) MaybeCall(trainer);
  }
}

void ProgramGuide::OnResult(const Trainer& trainer, TaskResult result) {
  if (result.task.kind() == pb::Task::KIND_ONCE) {
    if (trainer.program().passed() < plan().stages_size()) return;  // Another was quicker.
    call_.emplace().set_index(trainer.program().passed());
    *call_->mutable_stage() = *trainer.program().stage();
    call_->mutable_stage()->clear_by_chief();
    call_->mutable_stage()->set_result(result.outcome->data());
  } else if (result.task.chief()) {
    results_ = *std::move(result.outcome);
  }
}

void ProgramGuide::ServeFinalWeights(const pb::Extent& extent) {
  const Slice* weights = FinalWeights();
  if (weights == nullptr) return;
  const Array whole{kFinalWeightsArray, {0, weights->size() / sizeof(float)}};
  if (FindArray({&whole, 1}, extent) == nullptr) return;
  pb::Message message = context_.coordinator.fence().Stamp();
  *message.mutable_fetched() = extent;
  context_.coordinator.dialer().Send(message, weights->Floats(RangeOf(extent)));
}

void ProgramGuide::FillReport(pb::Report& report) const {
  report.set_has_final_weights(FinalWeights() != nullptr);
  if (results_) *report.mutable_results() = *results_;
  if (!IsStaged(plan().declaration())) return;
  if (HasMadeTheCall()) {
    *report.mutable_proposal() = *call_;
    return;
  }
  // A proposal keeps `by_chief` only if it is to wait for the chief's.
  const auto propose = [&](const Program& program, const pb::Stage& stage, bool waits = false) {
    report.mutable_proposal()->set_index(program.passed());
    *report.mutable_proposal()->mutable_stage() = stage;
    report.mutable_proposal()->mutable_stage()->set_by_chief(waits);
  };
  const Program* waiting = nullptr;
  const Program* exited = nullptr;
  for (const Trainer& trainer : trainers_) {
    const Program& program = trainer.program();
    if (program.has_closed_loop() && program.passed() < plan().stages_size() &&
        plan().stages(program.passed()).open()) {
      return propose(program, *program.stage());
    }
    if (program.passed() != plan().stages_size()) continue;
    if (trainer.ready() && program.stage() != nullptr) {
      if (!AwaitsChief(program)) return propose(program, *program.stage());
      waiting = &program;
    }
    if (trainer.done() && program.was_chief()) exited = &program;
  }
  // A trainer that goes on outweighs a chief that has exited.
  if (waiting != nullptr) return propose(*waiting, *waiting->stage(), exited == nullptr);
  if (exited != nullptr) propose(*exited, exited->End());
}

// Takes a trainer past a stage that is over. One that has just started may have many to pass.
void ProgramGuide::Proceed(Trainer& trainer, Step step) {
  Program& program = trainer.process().program();
  const pb::Stage& recorded = plan().stages(program.passed());
  if (!trainer.idle() || !trainer.CheckStage(recorded)) return;
  if (step < EndOf(recorded) || (plan().chief() == 0 && !plan().under_review())) return;
  const Step newest = context_.exchange.newest();
  if (newest == EndOf(recorded)) program.OnCaughtUp();

  pb::Task task = TaskAfter(pb::Task::KIND_PROCEED, newest);
  // A program that is catching up would do a chief's work again, at later weights.
  task.set_chief(context_.IsChief(trainer) && program.caught_up());
  task.set_data(recorded.result());
  context_.drivers[trainer.local_rank()]->OnProceed(newest);
  trainer.process().Run(task, context_.exchange.weights());
  program.Proceed(recorded, task.chief());
}

void ProgramGuide::MaybeCall(Trainer& trainer) {
  if (!trainer.idle() || plan().runner() == 0) return;
  const pb::Stage& stage = *trainer.program().stage();
  if (!stage.shared() && plan().runner() != context_.coordinator.identity().instance) return;
  // Later weights mean that the plan is behind, and that another worker has made the call.
  if (stage.kind() != pb::Stage::KIND_ONCE || context_.exchange.newest() != stage.step()) return;
  const auto is_calling = [](const Trainer& each) { return each.Runs(pb::Task::KIND_ONCE); };
  if (HasMadeTheCall() || (!stage.shared() && std::ranges::any_of(trainers_, is_calling))) return;
  trainer.process().Run(TaskAfter(pb::Task::KIND_ONCE, Step{stage.step()}),
                        context_.exchange.weights());
}

void ProgramGuide::MaybeFinish(Step step) {
  if (plan().chief() == 0 || !IsFinalStep(plan(), step)) return;
  const auto is_chief = [](const Trainer& trainer) {
    return trainer.process().task() != nullptr && trainer.process().task()->chief();
  };
  bool needs_chief = plan().chief() == context_.coordinator.identity().instance && !results_ &&
                     std::ranges::none_of(trainers_, is_chief);
  for (Trainer& trainer : trainers_) {
    if (!trainer.idle()) continue;
    pb::Task task = TaskAfter(pb::Task::KIND_FINISH, context_.exchange.newest());
    task.set_chief(std::exchange(needs_chief, false));
    trainer.process().Run(task, context_.exchange.weights());
  }
  if (needs_chief) std::ranges::for_each(trainers_, &Trainer::Revive);
}

const Slice* ProgramGuide::FinalWeights() const {
  for (const Trainer& trainer : trainers_) {
    if (const Slice* weights = trainer.program().FinalWeights(FinalWeightsOf(plan())))
      return weights;
  }
  return nullptr;
}

bool ProgramGuide::HasMadeTheCall() const {
  return call_ && std::cmp_equal(call_->index(), plan().stages_size());
}

// The task names the steps that are over as a trainer counts them, which differs in `diloco`.
pb::Task ProgramGuide::TaskAfter(pb::Task::Kind kind, Step step) const {
  pb::Task task;
  task.set_kind(kind);
  task.set_step(step);
  if (RoundLength(plan().spec()) == 1) return task;
  step = std::min(step, LastStep(plan()));  // The weights may be ahead of the plan.
  task.set_step(step == 0 ? 0 : context_.agenda.LocalSteps(step).end - 1);
  return task;
}

}  // namespace paceline
