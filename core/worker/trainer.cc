#include "core/worker/trainer.h"

#include <fmt/core.h>

#include <utility>
#include <vector>

#include "core/worker/launch.h"

namespace paceline {
namespace {

constexpr const char* kEarlyExit = "it exited before the job was done";
constexpr const char* kNeverBegan =
    "it exited before the job was done, with status 0 and without having begun to train: it "
    "never reached paceline.distribute() and a loop over job.steps() or job.batches()";

}  // namespace

Trainer::Trainer(Environment& env, TrainerHost& host, uint32_t index, uint32_t local_rank)
    : around_{env, host, TrainerRecord(env, index), TrainerMemory(env), TaskWatch(env)},
      local_rank_(local_rank),
      process_(std::in_place, around_, LinkId::kNone, pb::Plan::default_instance()) {}

Time Trainer::Supervise(const pb::Plan& plan) {
  if (std::exchange(under_review_, plan.under_review()) != plan.under_review() &&
      process_->model()) {
    process_->model()->Recheck();
  }
  if (around_.record.given_up() || done_) return kNever;
  if (is(State::kExited)) {
    if (around_.env.Now() < start_at_) return start_at_;
    Start(plan);
  }
  if (ready()) {
    const absl::Status fits = process_->model()->CheckAgainst(plan);
    if (!fits.ok()) process_->Refuse(fits);
  }
  // One that awaits an answer may be waiting for another trainer, which has a time limit itself.
  const bool waits = process_->request() != nullptr && !is(State::kExiting);
  if (idle() || is(State::kExited) || waits) return kNever;

  const Time deadline = process_->since() + Timeouts(plan.spec()).trainer_task;
  if (around_.env.Now() < deadline) return deadline;
  if (process_->error().empty() && killed_ == Killed::kNo) killed_ = Killed::kStuck;
  process_->Kill(fmt::format("it was stuck for over stepTimeoutSeconds ({})",
                             plan.spec().step_timeout_seconds()));
  return kNever;
}

std::optional<TaskResult> Trainer::OnMessage(const pb::Message& message, Slice payload) {
  if (killed_ == Killed::kToStartOver) return std::nullopt;
  return process_->OnMessage(message, std::move(payload));
}

std::optional<TaskResult> Trainer::OnExit(const TrainerExit& exit, const pb::JobSpec& spec,
                                          Step furthest) {
  const bool ended_program = is(State::kBetween) && program().has_passed_a_loop();
  std::optional<TaskResult> finished = process_->OnExit();
  has_ever_declared_ = has_ever_declared_ || process_->model();
  start_at_ = around_.env.Now();
  if (killed_ == Killed::kToStartOver || around_.record.given_up()) return std::nullopt;
  done_ = exit.status == 0 && (finished || ended_program);
  if (done_) return finished;

  const std::string& error = process_->error();
  const std::string why = !error.empty() ? error : exit.status == 0 ? kEarlyExit : "it " + exit.how;
  if (exit.status == kExitBadInput && (!process_->model() || !error.empty())) {
    around_.record.Refuse(why);
  } else if (!has_ever_declared_ && (exit.status == 0 || EndsWithImportError(why))) {
    // Another start cannot help a program that has never got as far as its model.
    around_.record.Fail(fmt::format("{} cannot start: {}", around_.record.Name(),
                                    why == kEarlyExit ? kNeverBegan : why));
  } else {
    Restart(killed_ == Killed::kStuck ? pb::Restart::CAUSE_STUCK
            : !error.empty()          ? pb::Restart::CAUSE_ERROR
            : exit.status < 0         ? pb::Restart::CAUSE_KILLED
                                      : pb::Restart::CAUSE_EXITED,
            why, spec, furthest);
  }
  return std::nullopt;
}

void Trainer::OnRollback() {
  Revive();
  process_->program().OnRollback();
  if (!is(State::kExited) && process_->has_seen_weights()) StartOver();
}

// One that has reported an error is about to exit, and its status says whether to try again.
void Trainer::StartOver() {
  if (!process_->error().empty()) return;
  killed_ = Killed::kToStartOver;
  process_->Kill();
}

bool Trainer::CheckStage(const pb::Stage& recorded) {
  const absl::Status same = process_->program().Check(recorded);
  if (same.ok() || under_review_) return same.ok();
  process_->Refuse(same);
  // The job is about to succeed on the word of another trainer, which may have left too soon.
  if (recorded.kind() == pb::Stage::KIND_END || program().has_closed_loop())
    around_.record.MakeRefusalFatal();
  return false;
}

void Trainer::OnEarlyExit(const pb::JobSpec& spec, Step furthest) {
  Revive();
  Restart(pb::Restart::CAUSE_EXITED, kEarlyExit, spec, furthest);
}

void Trainer::FillReport(pb::Report& report) const {
  if (ready()) report.set_ready(true);
  if (done_) report.set_finished(true);
  around_.record.FillReport(report);

  // The coordinator needs one trainer's word on what it runs, until it has recorded that.
  const std::optional<DeclaredModel>& model = process_->model();
  if (!model || report.has_program() || (model->sources_are_recorded() && !under_review_)) return;
  pb::ProgramReport& out = *report.mutable_program();
  *out.mutable_sources() = model->sources();
  out.set_fits(model->checked() && around_.record.refusal().empty() &&
               (under_review_ || !IsStaged(declaration()) || program().caught_up()));
  if (!under_review_) return;
  out.set_steps(declaration().steps());
  out.set_local_steps(declaration().local_steps());
  if (const pb::Stage* stage = program().stage()) {
    out.mutable_position()->set_index(program().passed());
    *out.mutable_position()->mutable_stage() = *stage;
  }
}

void Trainer::Start(const pb::Plan& plan) {
  const absl::StatusOr<LinkId> link = around_.host.Start(index(), plan.spec());
  if (!link.ok()) return process_->Refuse(link.status());
  process_.emplace(around_, *link, plan);
  killed_ = Killed::kNo;
}

void Trainer::Restart(pb::Restart::Cause cause, const std::string& why, const pb::JobSpec& spec,
                      Step furthest) {
  TrainerRecord& record = around_.record;
  if (under_review_ && why == kEarlyExit) {
    return record.Fail(
        fmt::format("the program of {} ends sooner than the job did", record.Name()));
  }
  start_at_ = around_.env.Now() + record.Restart(cause, why, spec, furthest);
}

pb::Task InitializeTask(const pb::JobSpec& spec) {
  pb::Task task;
  task.set_kind(pb::Task::KIND_INITIALIZE);
  task.set_seed(TaskSeed(spec.seed(), Step{}, MicroBatch{}));
  return task;
}

pb::Task ComputeTask(const Agenda& agenda, Step step, MicroBatch micro_batch) {
  pb::Task task;
  task.set_kind(pb::Task::KIND_COMPUTE);
  task.set_step(step);
  task.set_batch(step);
  task.set_weights_step(step - 1);
  task.set_micro_batch(micro_batch);
  task.set_seed(agenda.Seed(step, micro_batch));
  const std::vector<uint64_t> samples = agenda.Samples(step, micro_batch);
  task.mutable_samples()->Assign(samples.begin(), samples.end());
  return task;
}

}  // namespace paceline
