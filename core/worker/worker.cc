#include "core/worker/worker.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/model/carried.h"
#include "proto/status.pb.h"

namespace paceline {
namespace {

// How long trainers other than the chief get to run the end of their programs.
constexpr Duration kFinishGrace = std::chrono::seconds(5);

}  // namespace

Worker::Worker(Environment& env, TrainerHost& host, Identity identity,
               const pb::Endpoints& coordinator)
    : env_(env), host_(host), membership_(env, std::move(identity), coordinator) {}

Slice Worker::Place(LinkId link, const pb::Message& message, size_t bytes) {
  if (FindSeat(link) != nullptr || !Admit(link, message)) return {};
  if (message.has_carried()) return bytes <= kMaxStateBytes ? HeapSlice(bytes) : Slice();
  return exchange_->Place(link, message, bytes);
}

void Worker::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (Seat* seat = FindSeat(link); seat != nullptr && message.has_alive()) {
    if (exchange_) exchange_->OnAlive(NumberOf(*seat));
  } else if (seat != nullptr) {
    Outbox* outbox = exchange_ ? &exchange_->outbox() : nullptr;
    if (auto result = seat->trainer.OnMessage(message, std::move(payload), outbox)) {
      OnResult(*seat, *std::move(result));
    }
    if (!seat->trainer.ready()) Withdraw(*seat);
  } else if (membership_.OnMessage(link, message)) {
    FollowPlan();
  } else if (initializer_ && message.has_fetch() && membership_.coordinator().Owns(link)) {
    OnInitialFetch(message.fetch());
  } else if (Admit(link, message)) {
    if (const pb::Carried& carried = message.carried(); message.has_carried()) {
      carried_[{Step{carried.step()}, MicroBatch{carried.micro_batch()}}] = payload;
    }
    if (message.has_assignment()) OnAssignment(message.assignment());
    exchange_->OnMessage(link, message, std::move(payload));
    furthest_ = std::max(furthest_, exchange_->newest());
  }
}

void Worker::OnClosed(LinkId link) {
  if (membership_.OnClosed(link) || !exchange_ || !exchange_->OnClosed(link)) return;
  // Whatever was on its way may be lost, so the trainers start afresh with the lead.
  for (Seat& seat : seats_) Withdraw(seat);
}

void Worker::OnTrainerExit(LinkId link, const TrainerExit& exit) {
  Seat* seat = FindSeat(link);
  if (seat == nullptr) return;
  Withdraw(*seat);
  if (auto result = seat->trainer.OnExit(exit, membership_.plan()->spec(), furthest_)) {
    OnResult(*seat, *std::move(result));
  }
}

void Worker::OnTerminate() {
  if (leaving_) return;
  leaving_ = exchange_ ? exchange_->newest() : Step{};
  leave_by_ = std::min(leave_by_, env_.Now() + kCheckpointGrace);
}

Time Worker::Advance() {
  if (const auto& dismissal = membership_.dismissal()) {
    return Leave(static_cast<ExitStatus>(dismissal->exit_status()));
  }
  if (MayLeave()) {
    // The lead deals out again whatever was assigned over a link that closes.
    exchange_.reset();
    Report();
    env_.Exit(kExitInterrupted);
    return kNever;
  }
  const pb::Plan* plan = membership_.plan();
  if (plan == nullptr) return Report();
  // Ranks among devices are counted as if every worker had as many trainers.
  if (plan->declaration().resident() &&
      std::cmp_not_equal(seats_.size(), plan->spec().workers().trainers())) {
    env_.Log(Severity::kWarning, "workers.trainers has changed, so this worker has to start again");
    return Leave(kExitInterrupted);
  }
  Time next = Work(*plan);
  while (env_.Deliver(*this)) next = Work(*plan);
  return std::min({next, leave_by_, Report()});
}

Time Worker::Work(const pb::Plan& plan) {
  // First to check new trainers before they get work, and last to time the work that they got.
  for (Seat& seat : seats_) seat.trainer.Supervise(plan);
  for (Seat& seat : seats_) {
    if (initializer_) initializer_->Advance(seat.trainer);
  }
  Time next = exchange_ ? Train(*exchange_) : kNever;
  for (Seat& seat : seats_) next = std::min(next, seat.trainer.Supervise(plan));
  return next;
}

void Worker::Describe(pb::Status& status) const {
  const bool trainer =
      std::ranges::any_of(seats_, [](const Seat& seat) { return seat.trainer.ready(); });
  status.set_ready(trainer && exchange_ && exchange_->connected());
  status.set_generation(membership_.fence().generation);
  if (exchange_) status.set_step(exchange_->newest());

  const std::string away = membership_.Awaited();
  const std::string awaited = exchange_ ? exchange_->Awaited() : "";
  if (!exchange_) {
    status.set_waiting(away.empty() ? "the job does not hold its weights yet" : away);
  } else if (!trainer && !HasFinalWeights()) {
    status.set_waiting("no trainer has started yet");
  } else if (!awaited.empty()) {
    status.set_waiting(fmt::format("{}{}{}", awaited, away.empty() ? "" : "; ", away));
  }
  if (const auto& dismissal = membership_.dismissal()) status.set_message(dismissal->reason());
}

void Worker::Measure(pb::Readings& readings) const {
  for (const Seat& seat : seats_) {
    pb::Readings::Trainer& trainer = *readings.add_trainers();
    trainer.set_index(seat.trainer.index());
    trainer.set_micro_batch_seconds(ToSeconds(seat.trainer.watch().pace().mean()));
  }
  if (exchange_) exchange_->Describe(readings);
}

void Worker::Describe(pb::Vitals& vitals) const {
  for (const Seat& seat : seats_) {
    if (!seat.trainer.ready()) continue;
    pb::Vitals::Trainer& trainer = *vitals.add_trainers();
    trainer.set_index(seat.trainer.index());
    trainer.set_pace_seconds(ToSeconds(seat.trainer.watch().pace().mean()));
    trainer.set_busy_seconds(ToSeconds(seat.trainer.watch().busy()));
  }
  if (exchange_) exchange_->Describe(vitals);
}

void Worker::FollowPlan() {
  const pb::Plan* plan = membership_.plan();
  if (plan == nullptr) return;
  const uint32_t trainers = plan->spec().workers().trainers();
  if (seats_.empty()) {
    for (uint32_t i = 0; i < trainers; ++i) {
      seats_.push_back({Trainer(env_, host_, membership_.identity().index * trainers + i)});
    }
    for (Seat& seat : seats_) trainers_.push_back(&seat.trainer);
  }
  if (plan->has_declaration()) {
    initializer_.reset();
  } else if (!initializer_ && plan->initializer() == membership_.identity().instance) {
    initializer_.emplace(host_, plan->spec());
  }
  if (exchange_ && exchange_->fence() != membership_.fence()) {
    env_.Log(Severity::kInfo, "the job has gone back to a checkpoint");
    exchange_.reset();
    GoBack();
  }
  if (plan->has_declaration() && (!exchange_ || LastStep(*plan) > last_step_)) {
    agenda_.emplace(plan->declaration(), plan->spec(), plan->stages());
    last_step_ = LastStep(*plan);
  }
  if (!exchange_ && plan->open()) {
    exchange_.emplace(env_, membership_);
    for (Seat& seat : seats_) {
      if (plan->spec().mode() != pb::MODE_SYNC)
        seat.learner = std::make_unique<Learner>(env_, *plan);
    }
  }
  if (!exchange_) return;

  const Exchange::Upset upset = exchange_->FollowPlan();
  if (upset == Exchange::Upset::kEarlierWeights) {
    membership_.GoBackTo(Step{plan->lineup().verdict().step()});
    GoBack();
  }
  if (upset != Exchange::Upset::kNone) carried_.clear();
  for (Seat& seat : seats_) {
    if (upset != Exchange::Upset::kNone) seat.trainer.Void();
    if (!exchange_->connected()) Withdraw(seat);
  }
}

void Worker::GoBack() {
  results_.reset();
  once_.reset();
  carried_.clear();
  for (Seat& seat : seats_) {
    Withdraw(seat);
    seat.learner.reset();
    seat.trainer.OnRollback();
  }
}

bool Worker::Admit(LinkId link, const pb::Message& message) {
  if (exchange_ && exchange_->Admits(link, message)) return true;
  // Its sender says it all again on the next link, when this worker may have caught up.
  if (!membership_.coordinator().Owns(link)) {
    env_.Close(link);
    OnClosed(link);
  }
  return false;
}

void Worker::OnResult(Seat& seat, Trainer::Result result) {
  Trainer& trainer = seat.trainer;
  const pb::Task::Kind kind = result.task.kind();
  if (kind == pb::Task::KIND_COMPUTE && !result.outcome.ok()) {
    if (exchange_) OnMishap(seat, result, *exchange_);
  } else if (seat.learner && (kind == pb::Task::KIND_COMPUTE || IsChore(result.task))) {
    if (result.outcome.ok()) seat.learner->OnResult(std::move(result));
  } else if (kind == pb::Task::KIND_COMPUTE) {
    if (exchange_) OnGradient(trainer, std::move(result), *exchange_);
  } else if (kind == pb::Task::KIND_INITIALIZE) {
    if (initializer_) initializer_->OnInitialized(trainer, std::move(result));
  } else if (!result.outcome.ok()) {
    return;
  } else if (kind == pb::Task::KIND_ONCE) {
    once_.emplace().set_index(trainer.program().passed());
    *once_->mutable_stage() = *trainer.program().stage();
    once_->mutable_stage()->set_result(result.outcome->data());
  } else if (kind == pb::Task::KIND_FINISH) {
    if (result.task.chief()) results_ = *std::move(result.outcome);
  } else if (exchange_) {
    exchange_->OnChoreDone(NumberOf(seat), result);
  }
}

void Worker::OnInitialFetch(const pb::Extent& extent) {
  Slice data = initializer_->Read(extent);
  if (data.empty()) return;
  pb::Message message = membership_.fence().Stamp();
  *message.mutable_chunk() = extent;
  membership_.coordinator().Send(message, std::move(data));
}

Time Worker::Report() {
  pb::Report report;
  report.set_leaving(leaving_.has_value());
  if (exchange_) exchange_->Describe(report);
  const bool at_last_step = exchange_ && exchange_->step() == LastStep(*membership_.plan());
  for (const Seat& seat : seats_) {
    const Trainer& trainer = seat.trainer;
    if (trainer.ready()) report.set_ready(true);
    if (trainer.done()) report.set_finished(true);
    // So that a model that cannot fit is refused before anybody makes its weights.
    if (trainer.ready() && !membership_.plan()->has_declaration()) {
      *report.mutable_declaration() = trainer.declaration();
    }
    if (at_last_step && (trainer.idle() || trainer.done())) report.set_can_finish(true);
    for (const std::string& warning : trainer.warnings()) report.add_warnings(warning);
    if (!trainer.refusal().empty()) report.set_refusal(trainer.refusal());
    if (!trainer.failure().empty()) report.set_failure(trainer.failure());
    report.set_trainer_restarts(report.trainer_restarts() + trainer.restarts());
    for (const pb::Restart& restart : trainer.recent_restarts()) *report.add_restarts() = restart;
  }
  if (initializer_ && initializer_->done()) {
    *report.mutable_declaration() = initializer_->declaration();
    *report.mutable_snapshot() = initializer_->snapshot();
    *report.mutable_survey() = initializer_->survey();
  }
  if (auto proposal = Proposal()) *report.mutable_proposal() = *std::move(proposal);
  if (results_) *report.mutable_results() = *results_;
  return membership_.Report(std::move(report), membership_.fence().generation,
                            exchange_ ? exchange_->newest() : Step{},
                            [&](pb::Vitals& vitals) { Describe(vitals); });
}

bool Worker::MayLeave() const {
  return leaving_ && (!exchange_ || !exchange_->IsNeededFor(*leaving_) ||
                      !membership_.coordinator().answered() || env_.Now() >= leave_by_);
}

Time Worker::Leave(ExitStatus status) {
  membership_.SendLastTraces();
  leave_by_ = std::min(leave_by_, env_.Now() + kFinishGrace);
  const bool finishing =
      std::ranges::any_of(seats_, [](const Seat& seat) { return seat.trainer.finishing(); });
  if (status == kExitSucceeded && finishing && !leaving_ && env_.Now() < leave_by_)
    return leave_by_;
  env_.Exit(status);
  return kNever;
}

Worker::Seat* Worker::FindSeat(LinkId link) {
  const auto seat = std::ranges::find_if(seats_, [&](Seat& s) { return s.trainer.Owns(link); });
  return seat == seats_.end() ? nullptr : &*seat;
}

bool Worker::AnyTask(bool (*test)(const pb::Task&)) const {
  return std::ranges::any_of(seats_, [&](const Seat& seat) {
    return seat.trainer.task() != nullptr && test(*seat.trainer.task());
  });
}

bool Worker::HasFinalWeights() const {
  return exchange_ && exchange_->step() && IsFinalStep(*membership_.plan(), *exchange_->step());
}

bool Worker::IsChief(const Seat& seat) const {
  return IsStaged(membership_.plan()->declaration()) && &seat == &seats_.front() &&
         membership_.plan()->chief() == membership_.identity().instance;
}

}  // namespace paceline
