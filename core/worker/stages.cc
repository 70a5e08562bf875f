// The worker's part in a job whose program decides its steps: see core/model/agenda.h.
#include <algorithm>

#include "core/worker/worker.h"

namespace paceline {

// Takes a trainer past each stage that is over, which for one that has just started may be many.
void Worker::Guide(Seat& seat, const ShardClient& shards) {
  const pb::Plan& plan = *membership_.plan();
  Trainer& trainer = seat.trainer;
  const bool chief = IsChief(seat);
  const pb::Stage* recorded =
      trainer.passed() < plan.stages_size() ? &plan.stages(trainer.passed()) : nullptr;

  if (trainer.done()) {
    if (recorded == nullptr && chief && !trainer.was_chief()) trainer.Revive();
    if (recorded != nullptr && recorded->kind() != pb::Stage::KIND_END) {
      trainer.OnEarlyExit(plan.spec(), furthest_);
    }
    return;
  }
  if (!trainer.idle()) return;

  pb::Task task;
  task.set_step(shards.newest());
  if (recorded == nullptr) {
    if (trainer.stage()->kind() != pb::Stage::KIND_ONCE ||
        plan.runner() != membership_.identity().instance || HasRunOnce() ||
        AnyTask([](const pb::Task& other) { return other.kind() == pb::Task::KIND_ONCE; })) {
      return;
    }
    task.set_kind(pb::Task::KIND_ONCE);
    return trainer.Run(task, shards.weights());
  }
  if (!trainer.CheckStage(*recorded) || shards.newest() < EndOf(*recorded) || plan.chief() == 0)
    return;
  // A program that is catching up would do a chief's chores again, at later weights.
  if (shards.newest() == EndOf(*recorded)) trainer.OnCaughtUp();
  task.set_kind(pb::Task::KIND_PROCEED);
  task.set_chief(chief && trainer.caught_up());
  task.set_data(recorded->result());
  trainer.Run(task, shards.weights());
}

// Whether the step is one of the trainer's present loop, and that loop is the job's.
bool Worker::IsInLoop(const Trainer& trainer, Step step) const {
  if (!IsStaged(membership_.plan()->declaration())) return true;
  const pb::Stage* stage = trainer.stage();
  return stage != nullptr && trainer.stage_is_checked() && stage->step() < step &&
         step <= EndOf(*stage);
}

bool Worker::HasRunOnce() const {
  return once_ && std::cmp_equal(once_->index(), membership_.plan()->stages_size());
}

std::optional<pb::Proposal> Worker::Proposal() const {
  if (!shards_ || !IsStaged(membership_.plan()->declaration())) return std::nullopt;
  if (HasRunOnce()) return once_;
  std::optional<pb::Proposal> proposal;
  for (const Seat& seat : seats_) {
    const Trainer& trainer = seat.trainer;
    const bool ends = trainer.done() && trainer.was_chief();
    if (trainer.passed() != membership_.plan()->stages_size() ||
        (!ends && trainer.stage() == nullptr))
      continue;
    proposal.emplace().set_index(trainer.passed());
    *proposal->mutable_stage() = ends ? trainer.End() : *trainer.stage();
  }
  return proposal;
}

}  // namespace paceline
