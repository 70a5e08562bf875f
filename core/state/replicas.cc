#include "core/state/replicas.h"

#include <algorithm>
#include <utility>

namespace paceline {

Replicas::Replicas(Environment& env, const pb::Plan& plan, Slice buffer, Slice state)
    : env_(env),
      on_devices_(plan.declaration().resident()),
      buffer_(std::move(buffer)),
      replicas_(plan.spec().workers().trainers()),
      saved_(std::move(state)) {}

void Replicas::SetPrepared(bool prepared) { prepared_ = prepared; }

void Replicas::Apply(const pb::Task& task) {
  for (Replica& replica : replicas_) {
    if (replica.has_state) replica.update = task;
    replica.checked.reset();
  }
  applied_ = env_.Now();
  saved_.reset();
  late_save_.OnUpdate();
  wants_state_ = wants_checksums_ = false;
}

bool Replicas::settled() const {
  return std::ranges::none_of(replicas_,
                              [](const Replica& replica) { return replica.update.has_value(); });
}

std::optional<Slice> Replicas::State() {
  wants_state_ = true;
  return saved_;
}

pb::Position Replicas::position() const {
  if (saved_) return pb::POSITION_SAVED;
  if (!settled()) return pb::POSITION_UNKNOWN;
  const auto can_save = [](const Replica& each) { return each.has_state && each.at.between_steps; };
  return std::ranges::any_of(replicas_, can_save) ? pb::POSITION_BETWEEN_STEPS
                                                  : pb::POSITION_WITHIN_STEP;
}

// Once the step is committed, servers change the weights and rows that a replica which is behind
// might still read. And one that is catching up needs the job to stay where its state is.
bool Replicas::MayPrepare() const {
  const auto is_ready = [&](const Replica& replica) {
    return replica.has_state ? replica.at.in_loop : !saved_ || !AwaitsState(replica);
  };
  return settled() && !Runs(pb::Task::KIND_SAVE) && std::ranges::all_of(replicas_, is_ready) &&
         std::ranges::any_of(replicas_, &Replica::has_state);
}

bool Replicas::Watch(size_t local_rank, LinkId process) {
  Replica& replica = replicas_[local_rank];
  if (replica.process == process) return false;
  late_save_.OnGone(local_rank);
  replica = {.process = process, .orphaned = replica.orphaned || replica.has_state};
  return on_devices_ && process != LinkId::kNone && std::exchange(replica.orphaned, false);
}

// Devices reduce only if every trainer takes part, so none can wait for the end of a step to join.
bool Replicas::IsLost() const {
  if (std::ranges::none_of(replicas_, &Replica::has_state)) return !saved_ || prepared_;
  return on_devices_ && !prepared_ && position() == pb::POSITION_WITHIN_STEP && !complete();
}

bool Replicas::complete() const {
  return settled() && std::ranges::all_of(replicas_, &Replica::has_state);
}

std::optional<OptimizerTask> Replicas::TakeTask(size_t local_rank) {
  Replica& replica = replicas_[local_rank];
  const auto [between_steps, at_loop_end, in_loop] = replica.at;
  OptimizerTask next;
  if (!replica.has_state) {
    if (!saved_ || prepared_) return std::nullopt;
    next.task.set_kind(pb::Task::KIND_LOAD);
    next.payload = *saved_;
  } else if (replica.update) {
    next = {*replica.update, on_devices_ ? Slice() : buffer_};
  } else if (between_steps && (wants_checksums_ || at_loop_end) && replica.checked != at_loop_end) {
    replica.checked = at_loop_end;
    next.task.set_kind(pb::Task::KIND_CHECKSUM);
  } else if (between_steps && NeedsSave() && !Runs(pb::Task::KIND_SAVE)) {
    next.task.set_kind(pb::Task::KIND_SAVE);
    next.payload = buffer_;
  } else if (between_steps && late_save_.wanted() && !Runs(pb::Task::KIND_SAVE)) {
    next = {late_save_.TaskFor(local_rank), buffer_};
  } else {
    return std::nullopt;
  }
  replica.running = next.task.kind();
  return next;
}

void Replicas::OnTaskDone(size_t local_rank, const Slice& saved_state) {
  Replica& replica = replicas_[local_rank];
  const std::optional<pb::Task::Kind> kind = std::exchange(replica.running, std::nullopt);
  if (kind == pb::Task::KIND_LOAD) replica.has_state = true;
  if (kind == pb::Task::KIND_APPLY) replica.update.reset();
  if (kind != pb::Task::KIND_SAVE || !settled()) return;
  if (saved_state.empty()) return late_save_.OnCaptured(local_rank);
  saved_ = saved_state;
}

Duration Replicas::Behind(size_t local_rank) const {
  const Replica& replica = replicas_[local_rank];
  return replica.update && !replica.running ? env_.Now() - applied_ : Duration();
}

bool Replicas::Runs(pb::Task::Kind kind) const {
  return std::ranges::any_of(replicas_, [&](const Replica& each) { return each.running == kind; });
}

bool Replicas::AwaitsState(const Replica& replica) const {
  return !replica.has_state && (on_devices_ || replica.process != LinkId::kNone);
}

// The end of a loop may be the end of the program, and of its state.
bool Replicas::NeedsSave() const {
  const auto needs_it = [&](const Replica& replica) {
    return AwaitsState(replica) || replica.at.at_loop_end;
  };
  return position() == pb::POSITION_BETWEEN_STEPS &&
         (wants_state_ || std::ranges::any_of(replicas_, needs_it));
}

}  // namespace paceline
