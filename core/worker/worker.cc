#include "core/worker/worker.h"

#include <algorithm>
#include <string>
#include <utility>

#include "core/model/checks.h"
#include "core/model/contents.h"
#include "proto/status.pb.h"

namespace paceline {

Worker::Worker(Environment& env, TrainerHost& host, Identity identity,
               const pb::Endpoints& coordinator)
    : env_(env), host_(host), coordinator_(env, std::move(identity), coordinator) {}

Slice Worker::Place(LinkId link, const pb::Message& message, size_t bytes) {
  Holders* receiver = FindTrainer(link) == nullptr ? Admit(link, message) : nullptr;
  return receiver != nullptr ? training_->Place(*receiver, link, message, bytes) : Slice();
}

void Worker::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (Trainer* trainer = FindTrainer(link); trainer != nullptr && message.has_alive()) {
    if (training_) training_->OnAlive(*trainer);
  } else if (trainer != nullptr && message.has_snapshot()) {
    if (training_) training_->OnLateSave(*trainer, payload);
  } else if (trainer != nullptr) {
    OnTrainerEvent(*trainer, trainer->OnMessage(message, std::move(payload)));
    if (message.has_deposit() && training_) training_->OnDeposit(*trainer);
  } else if (coordinator_.OnMessage(link, message)) {
    FollowPlan();
  } else if (initializer_ && message.has_fetch() && coordinator_.dialer().Owns(link)) {
    initializer_->Serve(coordinator_.dialer(), coordinator_.fence(), message.fetch());
  } else if (message.fetch().array() == kFinalWeightsArray && coordinator_.dialer().Owns(link)) {
    if (training_) training_->ServeFinalWeights(message.fetch());
  } else if (Holders* receiver = Admit(link, message)) {
    training_->OnMessage(*receiver, link, message, std::move(payload));
    furthest_ = std::max(furthest_, training_->exchange().newest());
  }
}

void Worker::OnClosed(LinkId link) {
  if (!coordinator_.OnClosed(link) && training_) training_->OnClosed(link);
}

void Worker::OnTrainerExit(LinkId link, const TrainerExit& exit) {
  if (Trainer* trainer = FindTrainer(link)) {
    OnTrainerEvent(*trainer, trainer->OnExit(exit, coordinator_.plan()->spec(), furthest_));
  }
}

Time Worker::Advance() {
  Time leave_by = kNever;
  if (const std::optional<ExitStatus> status = MayLeave(leave_by)) {
    coordinator_.SendLastTraces();
    training_.reset();  // The leader deals out again whatever was assigned over a link that closes.
    Report();
    env_.Exit(*status);
    return kNever;
  }
  if (const auto& dismissal = coordinator_.dismissal()) {
    return Leave(static_cast<ExitStatus>(dismissal->exit_status()));
  }
  const pb::Plan* plan = coordinator_.plan();
  if (plan == nullptr) return Report();
  if (const char* field = ChangedField(*plan)) {
    env_.Log(Severity::kWarning,
             std::string(field) + " has changed, so this worker has to start again");
    return Leave(kExitInterrupted);
  }

  if (quarantined_) return std::min(leave_by, Report());

  Time next = Work(*plan);
  while (env_.Deliver(*this)) next = Work(*plan);
  return std::min({next, leave_by, Report()});
}

void Worker::Describe(pb::Status& status) const {
  status.set_generation(coordinator_.fence().generation);
  if (const auto& dismissal = coordinator_.dismissal()) status.set_message(dismissal->reason());
  const std::string away = coordinator_.Awaited();
  if (!training_) {
    status.set_ready(false);
    if (quarantined_) return status.set_waiting("it is quarantined, for results that were wrong");
    return status.set_waiting(away.empty() ? "the job does not hold its weights yet" : away);
  }

  const Exchange& exchange = training_->exchange();
  const bool has_trainer = std::ranges::any_of(trainers_, &Trainer::ready);
  const std::string awaited = exchange.Awaited();
  status.set_ready(has_trainer && awaited.empty());
  status.set_step(exchange.newest());
  if (!has_trainer && !(exchange.step() && IsFinalStep(*coordinator_.plan(), *exchange.step()))) {
    status.set_waiting("no trainer has started yet");
  } else if (!awaited.empty()) {
    status.set_waiting(away.empty() ? awaited : awaited + "; " + away);
  }
}

void Worker::Measure(pb::Readings& readings) const {
  for (const Trainer& trainer : trainers_) {
    pb::Readings::Trainer& entry = *readings.add_trainers();
    entry.set_index(trainer.index());
    entry.set_micro_batch_seconds(ToSeconds(trainer.watch().pace().mean()));
  }
  if (const Holder* holder = member() ? member()->holder() : nullptr)
    holder->shard().Describe(readings);
}

const char* Worker::ChangedField(const pb::Plan& plan) const {
  const pb::Declaration& model = plan.declaration();
  // Replicas, and ranks among devices, are counted as if every worker had as many trainers.
  if ((model.resident() || model.replicated()) &&
      std::cmp_not_equal(trainers_.size(), plan.spec().workers().trainers())) {
    return "workers.trainers";
  }
  // Replicas must agree on whether their own optimizers are shared out.
  const bool differs = model.replicated() && AllReduces(plan.spec()) &&
                       states_copies_ != plan.spec().has_state_copies();
  return differs && !Layout(model).own().empty() ? "stateCopies" : nullptr;
}

void Worker::FollowPlan() {
  const pb::Plan* plan = coordinator_.plan();
  if (plan == nullptr) return;
  if (const uint32_t count = plan->spec().workers().trainers(); trainers_.empty()) {
    states_copies_ = plan->spec().has_state_copies();
    for (uint32_t i = 0; i < count; ++i) {
      trainers_.emplace_back(env_, host_, coordinator_.identity().index * count + i, i);
    }
  }
  if (plan->has_declaration()) {
    initializer_.reset();
  } else if (!initializer_ && plan->initializer() == coordinator_.identity().instance) {
    initializer_.emplace(host_, plan->spec());
  }

  if (training_ && training_->fence() != coordinator_.fence()) {
    env_.Log(Severity::kInfo, "the job has gone back to a checkpoint");
    training_.reset();
    std::ranges::for_each(trainers_, &Trainer::OnRollback);
  }
  FollowQuarantines(*plan);
  if (!training_ && plan->open() && !quarantined_)
    training_.emplace(env_, coordinator_, trainers_, first_weights_);
  if (training_) training_->FollowPlan();
}

// It stays, since its supervisor would only start another in the same place.
void Worker::FollowQuarantines(const pb::Plan& plan) {
  const Identity& self = coordinator_.identity();
  const bool was_quarantined =
      std::exchange(quarantined_, IsQuarantined(plan, self.index, self.node));
  if (!quarantined_ || was_quarantined) return;
  env_.Log(Severity::kWarning, "this worker is quarantined, and computes nothing more");
  training_.reset();
  for (Trainer& trainer : trainers_) {
    trainer.Revive();
    trainer.StartOver();
  }
}

Holders* Worker::Admit(LinkId link, const pb::Message& message) {
  Holders* receiver = training_ ? training_->exchange().Receiver(link, message) : nullptr;
  // The sender says it all again on its next link, when this worker may have caught up.
  if (receiver == nullptr && !coordinator_.dialer().Owns(link)) {
    env_.Close(link);
    OnClosed(link);
  }
  return receiver;
}

void Worker::OnTrainerEvent(Trainer& trainer, std::optional<TaskResult> result) {
  if (result && result->task.kind() == pb::Task::KIND_INITIALIZE) {
    first_weights_.OnInitialized(trainer, coordinator_.plan()->spec(), *result);
    if (initializer_) initializer_->OnInitialized(trainer, *std::move(result));
  } else if (result && training_) {
    training_->OnResult(trainer, *std::move(result));
  }
  if (training_ && !trainer.ready()) training_->Withdraw(trainer);
}

// Trainers are supervised first, so that a new one is checked before it gets work, and last, to
// time the work that they got.
Time Worker::Work(const pb::Plan& plan) {
  for (Trainer& trainer : trainers_) {
    trainer.Supervise(plan);
    if (initializer_) initializer_->Advance(trainer);
    // Until then, the coordinator may yet refuse a model for which there is no room.
    const bool is_admitted = plan.has_declaration() || plan.initializer() != 0;
    first_weights_.Advance(trainer, plan.spec(), is_admitted && !initializer_);
  }
  const auto is_refused = [](const Trainer& trainer) {
    return !trainer.record().refusal().empty();
  };
  // Replicas go on, since their state can be saved only at the end of their step.
  const bool departs =
      (leaving_ && !plan.declaration().replicated()) || std::ranges::any_of(trainers_, is_refused);
  Time next = training_ ? training_->Advance(departs, furthest_) : kNever;
  for (Trainer& trainer : trainers_) next = std::min(next, trainer.Supervise(plan));
  return next;
}

Time Worker::Report() {
  pb::Report report;
  report.set_leaving(leaving_);
  if (training_) training_->FillReport(report);
  for (const Trainer& trainer : trainers_) {
    trainer.FillReport(report);
    // So that a model that cannot fit is refused before anybody makes its weights.
    if (trainer.ready() && !coordinator_.plan()->has_declaration()) {
      *report.mutable_declaration() = trainer.declaration();
    }
  }
  // The group would not wait for them.
  if (first_weights_.busy() && !initializer_) report.set_ready(false);
  if (initializer_ && initializer_->done() && !first_weights_.busy()) {
    *report.mutable_declaration() = initializer_->declaration();
    *report.mutable_snapshot() = initializer_->snapshot();
    *report.mutable_survey() = initializer_->survey();
    report.mutable_survey()->set_frozen_checksum(first_weights_.checksum());
  }
  return coordinator_.Report(std::move(report), coordinator_.fence().generation,
                             training_ ? training_->exchange().newest() : Step{},
                             [&](pb::Vitals& vitals) { Describe(vitals); });
}

void Worker::Describe(pb::Vitals& vitals) const {
  for (const Trainer& trainer : trainers_) {
    if (!trainer.ready()) continue;
    pb::Vitals::Trainer& entry = *vitals.add_trainers();
    entry.set_index(trainer.index());
    entry.set_pace_seconds(ToSeconds(trainer.watch().pace().mean()));
    entry.set_busy_seconds(ToSeconds(trainer.watch().busy()));
  }
  if (training_) training_->Describe(vitals);
}

std::optional<ExitStatus> Worker::MayLeave(Time& next) {
  if (!leaving_) return std::nullopt;
  if (const auto& dismissal = coordinator_.dismissal()) {
    return static_cast<ExitStatus>(dismissal->exit_status());
  }
  if (member() == nullptr || !member()->IsCountedOn()) return kExitInterrupted;
  const bool saved = member()->holder()->HasCheckpointOf(training_->exchange().newest());
  return coordinator_.MayLeave(!saved, next);
}

Time Worker::Leave(ExitStatus status) {
  coordinator_.SendLastTraces();
  leave_by_ = std::min(leave_by_, env_.Now() + coordinator_.timeouts().trainer_exit);
  const bool finishing = std::ranges::any_of(trainers_, &Trainer::finishing);
  if (status == kExitSucceeded && finishing && env_.Now() < leave_by_) return leave_by_;
  env_.Exit(status);
  return kNever;
}

Trainer* Worker::FindTrainer(LinkId link) {
  const auto found = std::ranges::find_if(
      trainers_, [&](const Trainer& trainer) { return trainer.process().link() == link; });
  return found == trainers_.end() ? nullptr : &*found;
}

}  // namespace paceline
