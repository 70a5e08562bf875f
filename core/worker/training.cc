#include "core/worker/training.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/model/carried.h"
#include "core/model/mode.h"

namespace paceline {

Training::Training(Environment& env, CoordinatorLink& coordinator, std::deque<Trainer>& trainers,
                   FirstWeights& first_weights)
    : trainers_(trainers),
      fence_(coordinator.fence()),
      exchange_(env, coordinator, first_weights),
      context_{env, coordinator, exchange_, Agenda(*coordinator.plan())},
      last_step_(LastStep(context_.plan())),
      guide_(std::in_place, context_, trainers),
      requests_(env, context_.plan().spec(), exchange_),
      roster_(env) {
  for (Trainer& trainer : trainers) context_.drivers.push_back(Driver::Make(context_, trainer));
  if (exchange_.member() != nullptr && HasOwnOptimizer(context_.plan().declaration())) {
    optimizer_tasks_.emplace(context_, trainers);
  }
  if (context_.plan().declaration().replicated()) {
    replica_calls_.emplace(context_.plan(), exchange_, trainers);
  }
}

void Training::FollowPlan() {
  const pb::Plan& plan = context_.plan();
  if (LastStep(plan) != last_step_) {
    context_.agenda = Agenda(plan);
    last_step_ = LastStep(plan);
  }

  using enum Holders::Weights;
  const Holders::Weights weights = exchange_.FollowPlan(plan);
  if (weights == kEarlier) {
    context_.coordinator.GoBackTo(Step{plan.group().decision().step()});
    guide_.emplace(context_, trainers_);
    std::ranges::for_each(trainers_, &Trainer::OnRollback);
  }
  if (weights != kSame) {
    context_.carried.clear();
    for (const auto& driver : context_.drivers) driver->OnNewWeights(weights == kEarlier);
  }
  if (!exchange_.Awaited().empty()) WithdrawAll();
}

Slice Training::Place(Holders& receiver, LinkId link, const pb::Message& message, size_t bytes) {
  if (!message.has_carried()) return receiver.Place(link, message, bytes);
  return bytes <= kMaxStateBytes ? AllocateCarried(context_.env, bytes) : Slice();
}

void Training::OnMessage(Holders& receiver, LinkId link, const pb::Message& message,
                         Slice payload) {
  if (const pb::Carried& carried = message.carried(); message.has_carried()) {
    context_.carried[{Step{carried.step()}, MicroBatch{carried.micro_batch()}}] = payload;
  } else if (message.has_assignment()) {
    for (const auto& driver : context_.drivers) driver->OnAssignment(message.assignment());
  } else if (message.has_partial_result() && exchange_.first().leader() != nullptr &&
             exchange_.first().leader()->Owns(link)) {
    return requests_.OnPartialResult(message.partial_result());
  } else if (message.has_decision() && exchange_.member() != nullptr) {
    exchange_.member()->OnDecision(message);
  }
  receiver.OnMessage(link, message, std::move(payload));
}

// Whatever was on its way to a holder may be lost, so the trainers start afresh with the leader.
void Training::OnClosed(LinkId link) {
  if (exchange_.OnClosed(link)) WithdrawAll();
}

void Training::OnResult(Trainer& trainer, TaskResult result) {
  Driver& driver = *context_.drivers[trainer.local_rank()];
  const pb::Task::Kind kind = result.task.kind();
  if (!result.outcome.ok()) {
    if (kind == pb::Task::KIND_COMPUTE) driver.OnError(result);
  } else if (kind == pb::Task::KIND_ONCE || kind == pb::Task::KIND_FINISH) {
    guide_->OnResult(trainer, std::move(result));
  } else if (kind != pb::Task::KIND_COMPUTE && optimizer_tasks_) {
    optimizer_tasks_->OnTaskDone(trainer, result);
  } else {
    driver.OnResult(std::move(result));
  }
}

void Training::OnDeposit(Trainer& trainer) {
  const std::vector<TensorRecord> records = trainer.process().TakeDeposit();
  if (replica_calls_) replica_calls_->OnDeposit(trainer, records);
}

void Training::OnLateSave(Trainer& trainer, const Slice& payload) {
  if (optimizer_tasks_) optimizer_tasks_->OnLateSave(trainer, payload);
}

void Training::OnAlive(const Trainer& trainer) {
  if (optimizer_tasks_) optimizer_tasks_->OnAlive(trainer);
}

// Trainers get their tasks first. Gradients wait until the leader has heard who is idle.
Time Training::Advance(bool leaving, Step furthest) {
  if (exchange_.member() != nullptr) exchange_.member()->Apply();
  if (optimizer_tasks_) optimizer_tasks_->Advance();
  if (replica_calls_) replica_calls_->Advance();
  const std::optional<Step> step = exchange_.step();
  if (IsAsynchronous(context_.plan().spec())) {
    context_.env.meter().OnStep(exchange_.newest(), /*moves_lanes=*/false);
  } else if (step) {
    context_.env.meter().OnStep(*step);
  }

  guide_->CheckExits(furthest);
  for (const auto& driver : context_.drivers) driver->Watch();
  // A trainer waits for a sum that is due, so that it can use the buffers of its terms again.
  Aggregator& aggregator = exchange_.aggregator();
  if (!aggregator.empty()) aggregator.Flush(Expected(context_));
  const bool computes = !leaving && !(optimizer_tasks_ && optimizer_tasks_->held());
  if (computes && (step || exchange_.Pending())) {
    const Step weights = step.value_or(exchange_.newest());
    auto& carried = context_.carried;
    carried.erase(carried.begin(), carried.lower_bound({Next(weights), MicroBatch{}}));
    for (const auto& driver : context_.drivers) {
      if (step || driver->BeginsEarly()) driver->Advance(weights);
    }
  }
  if (step && !leaving) guide_->Advance(*step);
  for (Trainer& trainer : trainers_) {
    exchange_.first().ServeRows(trainer);
    requests_.Serve(trainer);
  }
  const Time next_roster = SendRoster(computes);
  // Replicas may just have moved on, which decides whether the member may vote.
  if (optimizer_tasks_ && context_.plan().declaration().replicated()) optimizer_tasks_->Advance();

  SendAhead();
  const Time flush = aggregator.empty() ? kNever : aggregator.Flush(Expected(context_));
  const Time next = std::min({next_roster, flush, exchange_.Advance(context_.plan())});
  // A newcomer may just have asked for the optimizer's state, and no other event need follow.
  if (optimizer_tasks_) optimizer_tasks_->Advance();
  // The same goes for a replica's own state, and for the last weights of a call.
  return replica_calls_ && replica_calls_->Advance() ? context_.env.Now() : next;
}

void Training::FillReport(pb::Report& report) const {
  if (exchange_.member() != nullptr) exchange_.member()->FillReport(report);
  if (optimizer_tasks_) optimizer_tasks_->FillReport(report);
  guide_->FillReport(report);
  const auto is_free = [](const Trainer& trainer) { return trainer.idle() || trainer.done(); };
  report.set_can_finish(exchange_.step() == LastStep(context_.plan()) &&
                        std::ranges::any_of(trainers_, is_free));
}

void Training::Describe(pb::Vitals& vitals) const {
  if (exchange_.member() != nullptr) exchange_.member()->Describe(vitals);
  if (optimizer_tasks_) optimizer_tasks_->Describe(vitals);
}

void Training::SendAhead() {
  std::vector<Draft> drafts;
  for (const auto& driver : context_.drivers) {
    if (std::optional<Draft> draft = driver->Offered()) drafts.push_back(*std::move(draft));
  }
  std::ranges::sort(drafts, {}, &Draft::order);
  exchange_.aggregator().SendAhead(drafts,
                                   drafts.empty() ? Aggregator::Expected() : Expected(context_));
}

void Training::WithdrawAll() {
  for (const auto& driver : context_.drivers) driver->Withdraw();
}

Time Training::SendRoster(bool offers) {
  pb::Roster roster;
  if (!offers || !exchange_.Awaited().empty()) {
    WithdrawAll();
  } else {
    for (const auto& driver : context_.drivers) driver->Offer(roster);
  }

  Dialer* leader = exchange_.first().leader();
  if (leader == nullptr || !leader->answered()) return kNever;
  return roster_.Send(std::move(roster), exchange_.first().leader_fence(), *leader);
}

}  // namespace paceline
