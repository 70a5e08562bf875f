#include "core/worker/program.h"

#include <fmt/core.h>

#include "core/base/status_macros.h"
#include "core/model/declaration.h"
#include "core/model/mode.h"

namespace paceline {

absl::Status Program::Announce(const pb::Stage& stage) {
  if (stage.kind() == pb::Stage::KIND_END || stage.has_result() || stage.has_open()) {
    return absl::InvalidArgumentError("it spoke out of turn");
  }
  if (IsStream(stage) && !is_replica_) {
    return absl::InvalidArgumentError("the data size is 0, but only replicas can follow a stream");
  }
  // Only a replica knows how many of its own steps its loops have taken.
  RETURN_IF_ERROR(Validate(stage, is_replica_ ? Step{stage.step()} : local_step_));
  local_step_ = EndOf(stage);
  stage_ = stage;
  stage_->set_step(step_);
  stage_->set_steps(Rounds(stage.steps(), round_length_));
  const bool counts_otherwise = round_length_ > 1 || is_replica_;
  stage_->set_local_step(counts_otherwise ? stage.step() : 0);
  stage_->set_local_steps(counts_otherwise ? stage.steps() : 0);
  if (is_replica_ && stage.kind() == pb::Stage::KIND_LOOP) stage_->set_open(true);
  return absl::OkStatus();
}

void Program::Log(const Logged& results) {
  for (const auto& [name, value] : results) logged_[name] = value;
}

absl::Status Program::Check(const pb::Stage& recorded) {
  checked_ = checked_ || Describe(*stage()) == Describe(recorded);
  if (checked_ && has_closed_loop() && !recorded.open() && EndOf(*stage_) != EndOf(recorded)) {
    return absl::FailedPreconditionError(fmt::format(
        "it differs from the job, in that it has left a loop after step {}, against {}. Whether to "
        "leave may depend only on what every trainer knows, such as step.logged",
        uint64_t{EndOf(*stage_)}, uint64_t{EndOf(recorded)}));
  }
  if (checked_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("it differs from the job, in that after step {} its program has {}, against {}. "
                  "What a program does next may depend only on what every trainer knows, such as "
                  "the result of a call that runs once",
                  recorded.step(), Describe(*stage()), Describe(recorded)));
}

void Program::Proceed(const pb::Stage& recorded, bool chief) {
  chief_ = chief && (chief_ || stage()->kind() == pb::Stage::KIND_LOOP);
  step_ = EndOf(recorded);
  ++passed_;
  stage_.reset();
  checked_ = false;
}

void Program::OnTask(const pb::Task& task) {
  // A meeting comes with every new group, which is just when a newcomer needs the state saved.
  const bool stays = task.kind() == pb::Task::KIND_SAVE || task.kind() == pb::Task::KIND_CHECKSUM ||
                     task.kind() == pb::Task::KIND_MEET;
  between_steps_ = between_steps_ && stays;
}

void Program::OnOutcome(const pb::Task& task, const pb::Outcome& outcome) {
  if (task.kind() == pb::Task::KIND_LOAD) has_state_ = true;
  if (outcome.next() == pb::Outcome::NEXT_PASS || !stage_ || !stage_->open()) return;
  between_steps_ = true;
  if (outcome.next() != pb::Outcome::NEXT_LOOP_END) return;
  const uint64_t last = task.kind() == pb::Task::KIND_COMPUTE ? task.step() - 1 : task.step();
  stage_->set_open(false);
  stage_->set_steps(last - stage_->step());
  stage_->set_result(outcome.data());
}

void Program::SetFinalWeights(uint64_t name, Slice weights) {
  final_weights_ = {name, std::move(weights)};
}

bool Program::IsInLoop(Step step) const {
  return has_state_ && stage_ && checked_ && stage_->step() < step && step <= EndOf(*stage_);
}

pb::Stage Program::End() const {
  pb::Stage end;
  end.set_kind(pb::Stage::KIND_END);
  end.set_step(step_);
  end.set_final_weights(final_weights_.first);
  *end.mutable_metrics() = logged_;
  return end;
}

}  // namespace paceline
