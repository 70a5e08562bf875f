// The worker's part in a job whose program decides its steps: see core/model/agenda.h.
#include <utility>

#include "core/worker/worker.h"

namespace paceline {

// A trainer that has exited must not have left a stage undone.
void Worker::CheckExit(Seat& seat) {
  const pb::Plan& plan = *membership_.plan();
  const int passed = seat.trainer.program().passed();
  if (seat.trainer.done() && passed < plan.stages_size() &&
      plan.stages(passed).kind() != pb::Stage::KIND_END) {
    seat.trainer.OnEarlyExit(plan.spec(), furthest_);
  }
}

// Takes a trainer past each stage that is over, which for one that has just started may be many.
void Worker::Guide(Seat& seat, const Exchange& exchange, Step weights_step) {
  const pb::Plan& plan = *membership_.plan();
  Trainer& trainer = seat.trainer;
  const Program& program = trainer.program();
  if (program.passed() >= plan.stages_size()) {
    // Its exit does not end the job, so it has to run the end again, as the chief.
    if (IsChief(seat) && !program.was_chief()) trainer.Revive();
    if (weights_step == exchange.newest()) MaybeCall(trainer, exchange);
    return;
  }

  const pb::Stage& recorded = plan.stages(program.passed());
  if (!trainer.idle() || !trainer.CheckStage(recorded)) return;
  if (weights_step < EndOf(recorded) || plan.chief() == 0) return;

  if (exchange.newest() == EndOf(recorded)) trainer.OnCaughtUp();
  pb::Task task;
  task.set_kind(pb::Task::KIND_PROCEED);
  task.set_step(LocalStep(exchange.newest()));
  // A program that is catching up would do a chief's chores again, at later weights.
  task.set_chief(IsChief(seat) && program.caught_up());
  task.set_data(recorded.result());
  if (seat.learner) seat.learner->Reach(exchange.newest());
  trainer.Run(task, exchange.weights());
}

void Worker::MaybeCall(Trainer& trainer, const Exchange& exchange) {
  if (!trainer.idle() || membership_.plan()->runner() != membership_.identity().instance) return;
  const pb::Stage& stage = *trainer.program().stage();
  // Later weights mean that the plan is behind, and that another worker has made the call.
  if (stage.kind() != pb::Stage::KIND_ONCE || exchange.newest() != stage.step()) return;
  const auto is_call = [](const pb::Task& task) { return task.kind() == pb::Task::KIND_ONCE; };
  if (HasRunOnce() || AnyTask(is_call)) return;
  pb::Task task;
  task.set_kind(pb::Task::KIND_ONCE);
  task.set_step(LocalStep(Step{stage.step()}));
  trainer.Run(task, exchange.weights());
}

bool Worker::IsInLoop(const Trainer& trainer, Step step) const {
  return !IsStaged(membership_.plan()->declaration()) || trainer.program().IsInLoop(step);
}

bool Worker::HasRunOnce() const {
  return once_ && std::cmp_equal(once_->index(), membership_.plan()->stages_size());
}

std::optional<pb::Proposal> Worker::Proposal() const {
  if (!exchange_ || !IsStaged(membership_.plan()->declaration())) return std::nullopt;
  if (HasRunOnce()) return once_;
  pb::Proposal proposal;
  proposal.set_index(membership_.plan()->stages_size());
  for (const Seat& seat : seats_) {
    const Program& program = seat.trainer.program();
    if (std::cmp_not_equal(program.passed(), proposal.index())) continue;
    // A trainer that goes on outweighs a chief that has exited.
    if (seat.trainer.ready() && program.stage() != nullptr) {
      *proposal.mutable_stage() = *program.stage();
      break;
    }
    if (seat.trainer.done() && program.was_chief()) *proposal.mutable_stage() = program.End();
  }
  if (!proposal.has_stage()) return std::nullopt;
  return proposal;
}

}  // namespace paceline
