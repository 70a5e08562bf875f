#include "core/worker/replica_watch.h"

#include <algorithm>

namespace paceline {

void ReplicaWatch::Advance() {
  Replicas* replicas = site();
  const auto has_state = [&](const Trainer* trainer) {
    return replicas != nullptr && replicas->HasState(trainer->local_rank());
  };
  const auto can_go_on = [&](const Trainer* each) { return has_state(each) && !each->frozen(); };
  for (Trainer* trainer : trainers_) {
    if (!trainer->ready()) continue;
    const Program& program = trainer->program();
    // A program cannot jump to another state from wherever it is, so it starts again.
    if (program.has_state() && !has_state(trainer)) {
      trainer->StartOver();
    } else if (trainer->frozen() && std::ranges::any_of(trainers_, can_go_on)) {
      trainer->process().Kill("it was frozen");
    } else if (replicas != nullptr) {
      replicas->Observe(trainer->local_rank(),
                        {.between_steps = program.between_steps(),
                         .at_loop_end = program.has_closed_loop(),
                         .in_loop = program.IsInLoop(Next(member_.newest()))});
    }
  }
  const Holder* holder = member_.holder();
  if (holder != nullptr && holder->decision().snapshot_step() == holder->shard().step()) {
    replicas->WantChecksums();
  }
}

void ReplicaWatch::OnChecksums(const Trainer& trainer, const TaskResult& result) {
  pb::Checksums& checksums = checksums_[trainer.local_rank()];
  checksums.set_trainer(trainer.index());
  checksums.set_step(result.task.step());
  checksums.set_at_loop_end(trainer.program().has_closed_loop());
  checksums.set_lines(result.outcome->data());
}

// What a replica runs between two passes may take any time, as it does alone. A micro-batch that is
// no longer needed may not, unless it is a first one, which may have to be compiled.
bool ReplicaWatch::IsLagging(const pb::Plan& plan) const {
  const auto is_starting = [](const Trainer* each) { return !each->ready() && !each->done(); };
  const bool starting = plan.declaration().resident() ? std::ranges::any_of(trainers_, is_starting)
                                                      : std::ranges::all_of(trainers_, is_starting);
  if (starting) return site() == nullptr || member_.newest() < LastStep(plan);
  return site() != nullptr && std::ranges::any_of(trainers_, [&](const Trainer* trainer) {
           const Duration pace = trainer->pace();
           return trainer->frozen() || (pace > Duration() && !trainer->starved() &&
                                        site()->Behind(trainer->local_rank()) >
                                            TimeToCatchUp(pace, Timeouts(plan.spec())));
         });
}

bool ReplicaWatch::IsHeld(const pb::Plan& plan) const {
  return plan.hold() && position() >= pb::POSITION_BETWEEN_STEPS;
}

void ReplicaWatch::FillReport(const pb::Plan& plan, pb::GroupStatus& status) const {
  if (plan.hold()) status.set_position(position());
  for (const pb::Checksums& checksums : checksums_) {
    if (!checksums.lines().empty()) *status.add_checksums() = checksums;
  }
}

Replicas* ReplicaWatch::site() const {
  const Holder* holder = member_.holder();
  return holder != nullptr ? &dynamic_cast<Replicas&>(holder->optimizer()) : nullptr;
}

pb::Position ReplicaWatch::position() const {
  return member_.holder() != nullptr ? member_.holder()->position() : pb::POSITION_UNKNOWN;
}

}  // namespace paceline
