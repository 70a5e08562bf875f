// A simulated trainer's way through a program that decides its steps.
#include <algorithm>
#include <utility>

#include "sim/trainer_process.h"

namespace paceline::sim {
namespace {

// Far more than it takes the coordinator to hear of a trainer, with nothing wrong.
constexpr Duration kNewsDelay = 20ms;

}  // namespace

uint64_t TrainerProcess::StageStep() const {
  return all_.reference_.RoundOf(script_->stage().step());
}

bool TrainerProcess::FitsScript(const pb::Task& task) const {
  if (!script_)
    return task.kind() == pb::Task::KIND_COMPUTE || task.kind() == pb::Task::KIND_FINISH;
  const pb::Stage& stage = script_->stage();
  const uint64_t end = stage.step() + stage.steps();
  switch (task.kind()) {
    case pb::Task::KIND_COMPUTE:
      return stage.step() < task.batch() && task.batch() <= task.step() && task.step() <= end;
    case pb::Task::KIND_ONCE:
      return stage.kind() == pb::Stage::KIND_ONCE && task.step() == end;
    case pb::Task::KIND_PROCEED:
      return task.step() >= end;
    default:
      return false;
  }
}

void TrainerProcess::Proceed(const pb::Task& task) {
  task_ = task;
  SendShare();
  if (resident()) Upload(/*all=*/false);
  const bool call = script_->stage().kind() == pb::Stage::KIND_ONCE;
  if (call) {
    ExpectWeights(StageStep(), Script::DigestOf(task.data()),
                  "got the result of a call that was made at other weights");
    const auto known = all_.results_.try_emplace({generation_, script_->index()}, task.data());
    if (known.first->second != task.data()) return Fail("got another result than the others");
    if (known.second) world_.Count("calls that counted");
  }
  chief_ = task.chief() && (chief_ || !call);
  script_->Proceed(task.data());
  RunScript();
}

void TrainerProcess::RunScript() {
  busy_ = true;
  After(world_.random().Lapse(10us, Third()), [this] {
    if (raises_) return Raise();
    if (script_->ended()) return EndScript();
    if (quits_) {
      all_.chief_quit_ = all_.chief_quit_ || chief_;
      return Succeed(StageStep());
    }
    if (all_.tempting_ && chief_ && HasWitness()) {
      all_.tempting_ = false;
      world_.Count("chiefs that quit among others");
      return Exit(kExitSucceeded);
    }
    busy_ = false;
    pb::Message reply;
    *reply.mutable_stage() = script_->stage();
    Reply(std::move(reply));
  });
}

void TrainerProcess::EndScript() {
  digest_ = 0;
  Compute(0);
  Compute(1);
  const uint64_t step = StageStep();
  ExpectWeights(step, digest_, "ends without the final weights");
  Log("loss", Job::LossOf(digest_));
  After(world_.random().Lapse(1ms, 100ms), [this, step] { Succeed(step); });
}

bool TrainerProcess::HasWitness() const {
  return std::ranges::any_of(all_.processes_, [&](const auto& other) {
    return other.get() != this && other->running() && other->declared_ < world_.now() - kNewsDelay;
  });
}

}  // namespace paceline::sim
