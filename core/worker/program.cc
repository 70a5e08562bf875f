#include "core/worker/program.h"

#include <fmt/core.h>

#include "core/base/status_macros.h"
#include "core/model/declaration.h"
#include "core/model/mode.h"

namespace paceline {

absl::Status Program::Announce(const pb::Stage& stage) {
  if (stage.kind() == pb::Stage::KIND_END || stage.has_result()) {
    return absl::InvalidArgumentError("it spoke out of turn");
  }
  RETURN_IF_ERROR(Validate(stage, local_step_));
  local_step_ = EndOf(stage);
  stage_ = stage;
  stage_->set_step(step_);
  stage_->set_steps(Rounds(stage.steps(), round_length_));
  stage_->set_local_step(round_length_ > 1 ? stage.step() : 0);
  stage_->set_local_steps(round_length_ > 1 ? stage.steps() : 0);
  return absl::OkStatus();
}

void Program::Log(const Logged& results) {
  for (const auto& [name, value] : results) logged_[name] = value;
}

absl::Status Program::Check(const pb::Stage& recorded) {
  checked_ = checked_ || Describe(*stage()) == Describe(recorded);
  if (checked_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("it differs from the job, in that after step {} its program has {}, against {}. "
                  "What a program does next may depend only on what every trainer knows, such as "
                  "the result of a call that runs once",
                  recorded.step(), Describe(*stage()), Describe(recorded)));
}

void Program::Proceed(bool chief) {
  chief_ = chief && (chief_ || stage()->kind() == pb::Stage::KIND_LOOP);
  step_ = EndOf(*stage());
  ++passed_;
  stage_.reset();
  checked_ = false;
}

bool Program::IsInLoop(Step step) const {
  return stage_ && checked_ && stage_->step() < step && step <= EndOf(*stage_);
}

pb::Stage Program::End() const {
  pb::Stage end;
  end.set_kind(pb::Stage::KIND_END);
  end.set_step(step_);
  *end.mutable_metrics() = logged_;
  return end;
}

}  // namespace paceline
