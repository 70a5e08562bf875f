#include "core/worker/optimizer_tasks.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

namespace paceline {

OptimizerTasks::OptimizerTasks(DriverContext& context, std::deque<Trainer>& trainers)
    : context_(context),
      env_(context.env),
      member_(*context.exchange.member()),
      on_devices_(context.plan().declaration().resident()) {
  const bool replicated = context.plan().declaration().replicated();
  for (Trainer& trainer : trainers) {
    if (on_devices_ || replicated || trainers_.empty()) trainers_.push_back(&trainer);
  }
  if (replicated) replicas_.emplace(member_, trainers_);
}

void OptimizerTasks::Advance() {
  const pb::Plan& plan = context_.plan();
  if (replicas_) replicas_->Advance();
  CheckForLosses(plan.spec().backoff_limit());
  for (Trainer* trainer : trainers_) trainer->process().CancelUnless(member_.group());

  // A worker whose trainer is still starting would hold the others up from the moment it joined.
  const auto is_starting = [](const Trainer* trainer) {
    return !trainer->ready() && !trainer->done();
  };
  lagging_ =
      replicas_ ? replicas_->IsLagging(plan)
                : (site() == nullptr || on_devices_) && std::ranges::any_of(trainers_, is_starting);
  // One that was left out for a task must not be let in again while it is still at that.
  std::erase_if(late_, [](const Trainer* trainer) { return trainer->idle() || !trainer->ready(); });
  lagging_ = lagging_ || !late_.empty();
  if (site() == nullptr) return;

  const bool starved = std::ranges::any_of(trainers_, &Trainer::starved);
  if (member_.devices() != nullptr && std::ranges::all_of(trainers_, &Trainer::idle)) {
    member_.devices()->ExcuseTrainers();
  }
  for (Trainer* trainer : trainers_) {
    const bool is_late = !starved && IsLate(*trainer);
    lagging_ = lagging_ || is_late;
    if (is_late && on_devices_ && trainer->Runs(pb::Task::KIND_COMPUTE)) late_.insert(trainer);
    if (trainer->idle()) GiveTask(*trainer);
  }
}

void OptimizerTasks::OnTaskDone(const Trainer& trainer, const TaskResult& result) {
  if (result.task.kind() == pb::Task::KIND_CHECKSUM) replicas_->OnChecksums(trainer, result);
  if (result.task.kind() == pb::Task::KIND_SAVE && replicas_ && !result.payload.empty()) {
    member_.OnSaved(*result.outcome);
  }
  if (!IsCollective(result.task)) {
    if (site() != nullptr) site()->OnTaskDone(trainer.local_rank(), result.payload);
  } else if (DeviceAllReduce* devices = member_.devices()) {
    devices->OnTaskDone(trainer.local_rank(), result.task, *result.outcome);
  }
}

void OptimizerTasks::OnLateSave(Trainer& trainer, const Slice& payload) {
  if (site() == nullptr || !trainer.ready()) return;
  const absl::Status taken = site()->late_save().OnArrived(trainer.local_rank(), payload,
                                                           member_.holder()->shard().layout());
  if (!taken.ok()) trainer.process().Kill(std::string(taken.message()));
}

void OptimizerTasks::OnAlive(const Trainer& trainer) {
  if (DeviceAllReduce* devices = member_.devices()) devices->OnAlive(trainer.local_rank());
}

void OptimizerTasks::FillReport(pb::Report& report) const {
  report.mutable_group_status()->set_lagging(lagging_);
  if (replicas_) replicas_->FillReport(context_.plan(), *report.mutable_group_status());
  if (!failure_.empty()) report.set_failure(failure_);
}

void OptimizerTasks::Describe(pb::Vitals& vitals) const {
  // Replicas can be saved only once they have finished their step.
  const auto computes = [](const Trainer* each) { return each->Runs(pb::Task::KIND_COMPUTE); };
  vitals.set_awaits_trainer(site() != nullptr && !lagging_ &&
                            (site()->has_work() || site()->late_save().copying() ||
                             (replicas_ && std::ranges::any_of(trainers_, computes))));
}

void OptimizerTasks::CheckForLosses(int32_t backoff_limit) {
  if (site() != nullptr) {
    for (const Trainer* trainer : trainers_) {
      if (site()->Watch(trainer->local_rank(), trainer->link())) member_.Quit();
    }
    if (site()->IsLost()) {
      env_.Log(Severity::kWarning, "the optimizer's state is lost with its trainer");
      member_.LoseState();
    }
  }
  if (member_.devices() == nullptr || member_.devices()->trouble().empty()) return;
  const std::string& trouble = member_.devices()->trouble();
  env_.Log(Severity::kWarning, "an all-reduce among the GPUs has failed: " + trouble);
  if (!failed_reductions_.Spend(member_.newest(), backoff_limit)) {
    failure_ = fmt::format(
        "the all-reduce among the GPUs used up backoffLimit ({} tries without progress): {}",
        backoff_limit, trouble);
  }
  member_.Quit();
}

bool OptimizerTasks::IsLate(const Trainer& trainer) {
  return site()->IsLagging(trainer.pace()) ||
         (member_.devices() != nullptr && member_.devices()->IsLagging(trainer.pace()));
}

void OptimizerTasks::GiveTask(Trainer& trainer) {
  const Exchange& exchange = context_.exchange;
  if (replicas_ && exchange.servers() != nullptr && !exchange.servers()->step()) return;
  if (std::optional<OptimizerTask> next = site()->TakeTask(trainer.local_rank())) {
    if (replicas_) {
      next->task.set_step(member_.holder()->shard().step());
      next->task.set_chief(context_.IsChief(trainer));
    }
    return trainer.process().Run(next->task, exchange.weights(), next->payload);
  }
  if (member_.devices() == nullptr || !site()->complete()) return;
  if (const std::optional<pb::Task> task = member_.devices()->TakeTask(trainer.local_rank())) {
    trainer.process().Run(*task, exchange.weights());
  }
}

}  // namespace paceline
