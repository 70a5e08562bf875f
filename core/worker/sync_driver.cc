#include "core/worker/sync_driver.h"

#include <string>

#include "core/model/checks.h"
#include "core/state/shard.h"

namespace paceline {

void SyncDriver::Watch() {
  Exchange& exchange = context_.exchange;
  exchange.aggregator().DropThrough(exchange.newest());
  TrainerProcess& process = trainer_.process();
  if (!process.has_pending()) return;
  const std::optional<RangeSet> pending = exchange.Pending();
  if (pending && exchange.newest() == process.task()->weights_step()) {
    return process.SetPending(*pending);
  }
  Void();
  Withdraw();
}

void SyncDriver::Void() {
  trainer_.process().Void();
  last_reader_.reset();
}

// A stale queue is dropped only here, with weights in hand. So a worker that cannot keep up
// with some holder looks busy, and is not waited for again at every step.
void SyncDriver::Advance(Step step) {
  const Aggregator& aggregator = context_.exchange.aggregator();
  if (step_ <= step) queue_.clear();
  while (!queue_.empty() && !recomputes_ && aggregator.Has(step_, queue_.front())) {
    queue_.pop_front();
  }
  if (queue_.empty() || step_ != Next(step) || !idle() || !trainer_.IsInLoop(step_) ||
      aggregator.lingers() || aggregator.summing()) {
    return;
  }

  const MicroBatch micro_batch = queue_.front();
  const bool carries = carrying_.contains(micro_batch);
  const auto carried = context_.carried.find({step_, micro_batch});
  if (carries && carried == context_.carried.end()) return;
  queue_.pop_front();
  is_recomputing_ = recomputes_;
  Begin(micro_batch, carries ? carried->second : Slice());
}

void SyncDriver::Begin(MicroBatch micro_batch, const Slice& carried) {
  Exchange& exchange = context_.exchange;
  pb::Task task = ComputeTask(context_.agenda, step_, micro_batch);
  task.set_data(std::string(carried.text()));
  task.set_chief(context_.IsChief(trainer_));
  task.set_fingerprint(wants_fingerprints_);
  task.set_recompute(is_recomputing_);
  // Replicas may amend the weights between two loops, where no step is taken.
  const std::pair reader(trainer_.process().link(), step_);
  task.set_same_weights(std::exchange(last_reader_, reader) == reader &&
                        !context_.plan().declaration().replicated());
  if (!exchange.step()) exchange.Pending().value().WriteBounds(*task.mutable_pending());
  if (is_recomputing_) return trainer_.process().Run(task, exchange.weights());

  // Buckets are of no use while a sum awaits this trainer's next micro-batch too.
  name_ = ++context_.gradients;
  if (!first_ || first_->first != step_) first_ = {step_, micro_batch};
  Foretell(task);
  task.set_offer(exchange.CopiesGradients() && !context_.plan().declaration().resident() &&
                 exchange.aggregator().Ends(micro_batch, context_.agenda.MicroBatches(step_),
                                            {queue_.begin(), queue_.end()}));
  if (context_.plan().declaration().resident()) {
    task.set_folds(exchange.aggregator().Pin(trainer_.index(), micro_batch,
                                             context_.agenda.MicroBatches(step_)));
  }
  trainer_.process().Run(task, exchange.weights());
}

// The leader deals equal trainers the same micro-batches at every step. A check computes its step
// again, and has to see each micro-batch from its start.
void SyncDriver::Foretell(pb::Task& task) const {
  const pb::Plan& plan = context_.plan();
  if (!plan.declaration().on_gpu() || wants_fingerprints_) return;
  const auto [step, micro_batch] =
      queue_.empty() ? Work{Next(step_), first_->second} : Work{step_, queue_.front()};
  if (step != step_ &&
      (!plan.declaration().resident() || !trainer_.IsInLoop(step) || step > LastStep(plan) ||
       IsCheckedStep(plan, step) || micro_batch >= context_.agenda.MicroBatches(step))) {
    return;
  }
  task.set_next_step(step);
  task.set_next_micro_batch(micro_batch);
}

void SyncDriver::OnResult(TaskResult result) {
  // The device has added it to gradients that have been abandoned since.
  if (!context_.exchange.aggregator().Unpin(trainer_.index()) && result.task.folds() > 0) return;
  Gradient gradient{.dense = std::move(result.output),
                    .name = result.retracts ? ++context_.gradients : name_};
  gradient.rows.counts.Swap(result.outcome->mutable_rows());
  gradient.rows.payload = std::move(result.payload);
  gradient.push.set_step(result.task.step());
  pb::MicroBatchResult& pushed = *gradient.push.add_results();
  pb::Contribution& contribution = *pushed.mutable_contribution();
  contribution.set_micro_batch(result.task.micro_batch());
  contribution.set_trainer(trainer_.index());
  contribution.set_weights_step(result.task.weights_step());
  contribution.set_seconds(result.seconds);
  *pushed.mutable_outcome() = *std::move(result.outcome);
  Push(std::move(gradient));
}

std::optional<Draft> SyncDriver::Offered() const {
  if (name_ == 0) return std::nullopt;  // The trainer is at a task of the last generation.
  std::optional<Draft> draft = trainer_.process().Offered();
  if (!draft || draft->step != Next(context_.exchange.newest())) return std::nullopt;
  draft->name = name_;
  draft->claim.set_first_micro_batch(trainer_.process().computing()->micro_batch());
  draft->claim.set_results(1);
  draft->claim.set_micro_batches(context_.agenda.MicroBatches(draft->step));
  return draft;
}

void SyncDriver::Push(Gradient gradient) {
  if (is_recomputing_) return SendRecomputed(gradient.push);
  const Meter::Hold pushing = context_.env.meter().Enter(Phase::kPush);
  const Step step{gradient.push.step()};
  const auto micro_batch = static_cast<MicroBatch>(Covered(gradient.push).begin);
  Aggregator& aggregator = context_.exchange.aggregator();
  aggregator.DropThrough(context_.exchange.newest());
  if (step <= context_.exchange.newest() || aggregator.Has(step, micro_batch)) return;
  gradient.push.set_micro_batches(context_.agenda.MicroBatches(step));
  const uint64_t chosen = gradient.push.results(0).outcome().samples();
  gradient.push.set_samples(chosen > 0 ? chosen : context_.agenda.BatchSize(step));
  aggregator.Add(std::move(gradient), Expected(context_), pace());
}

void SyncDriver::SendRecomputed(const pb::Push& push) {
  Holders& leading = context_.exchange.first();
  pb::Message message = leading.leader_fence().Stamp();
  pb::Recomputed& recomputed = *message.mutable_recomputed();
  recomputed.set_step(push.step());
  recomputed.set_micro_batch(Covered(push).begin);
  recomputed.set_trainer(trainer_.index());
  *recomputed.mutable_fingerprint() = ForComparison(push.results(0).outcome());
  if (Dialer* leader = leading.leader()) leader->Send(message);
}

std::optional<Driver::Work> SyncDriver::InHand() const {
  const pb::Task* task = trainer_.process().computing();
  return task == nullptr ? std::nullopt : Blamed(*task);
}

void SyncDriver::Enqueue(const pb::Assignment& assignment) {
  carrying_ = {assignment.carried().begin(), assignment.carried().end()};
  wants_fingerprints_ = assignment.fingerprint() || recomputes_;
  for (const uint32_t number : assignment.micro_batches()) {
    const MicroBatch micro_batch{number};
    if (recomputes_ || Contributing() != Work{step_, micro_batch}) queue_.push_back(micro_batch);
  }
  // A check then takes the memory of the step's own gradients.
  if (recomputes_ && step_ == Next(context_.exchange.newest()) &&
      !ServersFuseSums(context_.plan().spec())) {
    context_.exchange.aggregator().Abandon();
    context_.exchange.outbox().Release();
  }
}

RoundDriver::RoundDriver(DriverContext& context, Trainer& trainer)
    : SyncDriver(context, trainer), learner_(Learner::Make(context.env, context.plan(), trainer)) {}

void RoundDriver::Watch() {
  SyncDriver::Watch();
  learner_->Watch();
  Learn();
}

// A round has its own copy of the weights, so it outlives a change of servers.
void RoundDriver::OnNewWeights(bool earlier) {
  if (!earlier) return;
  SyncDriver::OnNewWeights(earlier);
  learner_->Abandon();
}

void RoundDriver::Begin(MicroBatch micro_batch, const Slice& carried) {
  trainer_.watch().SetRound(step_);
  learner_->Begin({step_, micro_batch, context_.agenda.LocalSteps(step_), wants_fingerprints_},
                  carried);
  learner_->OnWeights(Step{step_ - 1}, context_.exchange.weights());
  Learn();
}

void RoundDriver::Learn() {
  if (const auto work = InHand(); work && work->first <= context_.exchange.newest()) {
    learner_->Abandon();
  }
  if (auto change = learner_->Advance(context_.agenda, context_.IsChief(trainer_))) {
    Push(*std::move(change));
  }
}

}  // namespace paceline
