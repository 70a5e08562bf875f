#include "core/worker/driver.h"

#include <algorithm>
#include <string>

#include "core/base/random.h"
#include "core/model/mode.h"
#include "core/worker/async_driver.h"
#include "core/worker/sync_driver.h"

namespace paceline {

std::unique_ptr<Driver> Driver::Make(DriverContext& context, Trainer& trainer) {
  switch (context.plan().spec().mode()) {
    case pb::MODE_SYNC:
      return std::make_unique<SyncDriver>(context, trainer);
    case pb::MODE_DILOCO:
      return std::make_unique<RoundDriver>(context, trainer);
    default:
      return std::make_unique<AsyncDriver>(context, trainer);
  }
}

void Driver::OnAssignment(const pb::Assignment& assignment) {
  if (assignment.index() != trainer_.index() || assignment.life() != life_ ||
      assignment.number() <= assignment_) {
    return;
  }
  assignment_ = assignment.number();
  const Step step{assignment.step()};
  if (std::exchange(step_, step) != step) share_ = 0;
  recomputes_ = assignment.recompute();
  if (!recomputes_) share_ = std::max<size_t>(share_, assignment.micro_batches_size());
  if (assignment.proven()) proven_ = trainer_.link();
  queue_.clear();
  Enqueue(assignment);
}

void Driver::Offer(pb::Roster& roster) {
  if (!trainer_.ready() || !trainer_.IsInLoop(Next(context_.exchange.newest()))) return Withdraw();
  offered_ = true;
  trainer_.process().program().OnCaughtUp();
  // Between two steps its optimizer keeps it busy, but not for a micro-batch's time.
  const pb::Task* task = trainer_.process().task();
  const bool busy = InHand() || (!trainer_.idle() && (task == nullptr || !IsOptimizerTask(*task)));

  pb::Roster::Trainer& entry = *roster.add_trainers();
  entry.set_index(trainer_.index());
  entry.set_life(life_);
  entry.set_assignment(assignment_);
  entry.set_left(queue_.size() + (busy ? 1 : 0));
  entry.set_pace_nanoseconds(pace().count());
  entry.set_unproven(proven_ != trainer_.link());
  Annotate(entry);
}

void Driver::Withdraw() {
  if (!std::exchange(offered_, false)) return;
  ++life_;
  assignment_ = 0;
  queue_.clear();
  OnWithdrawn();
}

void Driver::OnError(const TaskResult& result) {
  const std::optional<Work> work = Blamed(result.task);
  if (!work) return;
  Holders& leading = context_.exchange.first();
  pb::Message message = leading.leader_fence().Stamp();
  pb::TaskError& error = *message.mutable_task_error();
  error.set_step(work->first);
  error.set_micro_batch(work->second);
  error.set_attempt(Draw(context_.coordinator.identity().instance, trainer_.index(),
                         trainer_.record().restarts()));
  error.set_error(std::string(result.outcome.status().message()));
  if (Dialer* leader = leading.leader()) leader->Send(message);

  // The trainer may take the optimizer's state with it, and that the leader and its count of
  // errors. While this member lacks the micro-batch, no step can have torn the weights that it
  // read.
  const GroupMember* member = context_.exchange.member();
  if (member != nullptr && member->Lacks(work->first, work->second)) {
    context_.coordinator.dialer().Send(message);
  }
}

void Driver::AddExpected(Step step, Aggregator::Expected& expected) const {
  if (step_ == step && !recomputes_) expected.insert(queue_.begin(), queue_.end());
  if (const auto work = Contributing(); work && work->first == step) expected.insert(work->second);
}

Duration Driver::pace() const {
  return trainer_.pace() * static_cast<int64_t>(RoundLength(context_.plan().spec()));
}

// Through shared memory, a sum is one more pass, which pays only if it saves memory.
Aggregator::Expected Expected(const DriverContext& context) {
  Aggregator::Expected expected;
  const auto has_many = [&](const auto& driver) {
    return driver->share() > 2 && (context.plan().declaration().resident() ||
                                   !context.exchange.aggregator().AreSmall(driver->share()));
  };
  if (!context.exchange.CopiesGradients() && std::ranges::none_of(context.drivers, has_many)) {
    return expected;
  }
  const Step step = Next(context.exchange.newest());
  for (const auto& driver : context.drivers) driver->AddExpected(step, expected);
  return expected;
}

}  // namespace paceline
