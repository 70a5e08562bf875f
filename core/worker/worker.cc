#include "core/worker/worker.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/model/declaration.h"
#include "core/node/download.h"
#include "core/random.h"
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
  if (!shards_ || !shards_->fence().Admits(message) || !message.has_weights()) return {};
  return shards_->Place(link, message.weights(), bytes);
}

void Worker::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (Seat* seat = FindSeat(link)) {
    if (auto result = seat->trainer.OnMessage(message)) OnResult(seat->trainer, *std::move(result));
    if (!seat->trainer.ready()) Withdraw(*seat);
  } else if (membership_.OnMessage(link, message)) {
    FollowPlan();
  } else if (message.has_fetch()) {
    OnFetch(message.fetch());
  } else if (shards_ && shards_->fence().Admits(message)) {
    if (message.has_weights()) shards_->OnWeights(link, message.weights(), std::move(payload));
    if (const pb::Carried& carried = message.carried(); message.has_carried()) {
      carried_[{Step{carried.step()}, MicroBatch{carried.micro_batch()}}] = carried.state();
    }
    if (message.has_assignment()) OnAssignment(message.assignment());
    furthest_ = std::max(furthest_, shards_->newest());
  }
}

void Worker::OnClosed(LinkId link) {
  if (membership_.OnClosed(link) || !shards_ || !shards_->OnClosed(link)) return;
  // Whatever was on its way may be lost, so the trainers start afresh with the lead.
  for (Seat& seat : seats_) Withdraw(seat);
}

void Worker::OnTrainerExit(LinkId link, const TrainerExit& exit) {
  Seat* seat = FindSeat(link);
  if (seat == nullptr) return;
  Withdraw(*seat);
  if (auto result = seat->trainer.OnExit(exit, membership_.plan()->spec(), furthest_)) {
    OnResult(seat->trainer, *std::move(result));
  }
}

Time Worker::Advance() {
  if (const auto& dismissal = membership_.dismissal()) {
    return Leave(static_cast<ExitStatus>(dismissal->exit_status()));
  }
  if (leaving_) {
    // The lead deals out again whatever was assigned over a link that closes.
    shards_.reset();
    Report();
    env_.Exit(kExitInterrupted);
    return kNever;
  }
  const pb::Plan* plan = membership_.plan();
  if (plan == nullptr) return Report();

  // First to check new trainers before they get work, and last to time the work that they got.
  for (Seat& seat : seats_) seat.trainer.Supervise(*plan);
  MaybeInitialize();
  Time next = shards_ ? Train(*shards_) : kNever;
  for (Seat& seat : seats_) next = std::min(next, seat.trainer.Supervise(*plan));
  return std::min(next, Report());
}

void Worker::Describe(pb::Status& status) const {
  const bool trainer =
      std::ranges::any_of(seats_, [](const Seat& seat) { return seat.trainer.ready(); });
  const std::optional<size_t> unreached = shards_ ? shards_->Unreached() : std::nullopt;
  status.set_ready(trainer && shards_ && !unreached);
  status.set_generation(membership_.fence().generation);
  if (shards_) status.set_step(shards_->newest());

  const std::string away = membership_.Awaited();
  if (unreached) {
    status.set_waiting(
        fmt::format("ps-{} does not answer{}{}", *unreached, away.empty() ? "" : "; ", away));
  } else if (!shards_) {
    status.set_waiting(away.empty() ? "the servers do not hold the weights yet" : away);
  } else if (!trainer && !HasFinalWeights()) {
    status.set_waiting("no trainer has started yet");
  }
  if (const auto& dismissal = membership_.dismissal()) status.set_message(dismissal->reason());
}

void Worker::FollowPlan() {
  const pb::Plan* plan = membership_.plan();
  if (plan == nullptr) return;
  const uint32_t trainers = plan->spec().workers().trainers();
  if (seats_.empty()) {
    for (uint32_t i = 0; i < trainers; ++i) {
      seats_.push_back({Trainer(env_, host_, membership_.identity().index * trainers + i)});
    }
  }
  if (plan->has_declaration()) {
    initial_.reset();
    initial_weights_ = {};
  }
  if (shards_ && shards_->fence() != membership_.fence()) {
    env_.Log(Severity::kInfo, "the job has gone back to a checkpoint");
    shards_.reset();
    results_.reset();
    once_.reset();
    carried_.clear();
    for (Seat& seat : seats_) {
      Withdraw(seat);
      seat.trainer.OnRollback();
    }
  }
  if (plan->has_declaration() && (!shards_ || LastStep(*plan) > last_step_)) {
    agenda_.emplace(plan->declaration(), plan->spec(), plan->stages());
    last_step_ = LastStep(*plan);
  }
  if (!shards_ && plan->open()) shards_.emplace(env_, membership_.fence(), *plan);
}

void Worker::OnAssignment(const pb::Assignment& assignment) {
  for (Seat& seat : seats_) {
    if (seat.trainer.index() != assignment.index() || seat.life != assignment.life() ||
        seat.assignment >= assignment.number()) {
      continue;
    }
    seat.assignment = assignment.number();
    seat.step = Step{assignment.step()};
    seat.queue.clear();
    seat.carried = {assignment.carried().begin(), assignment.carried().end()};
    const pb::Task* task = seat.trainer.task();
    for (const uint32_t micro_batch : assignment.micro_batches()) {
      if (task == nullptr || task->step() != seat.step || task->micro_batch() != micro_batch) {
        seat.queue.push_back(MicroBatch{micro_batch});
      }
    }
  }
}

void Worker::OnResult(const Trainer& trainer, Trainer::Result result) {
  const pb::Task& task = result.task;
  if (task.kind() == pb::Task::KIND_COMPUTE && shards_) {
    if (!result.outcome.ok()) {
      pb::Message message = shards_->fence().Stamp();
      pb::Mishap& mishap = *message.mutable_mishap();
      mishap.set_step(task.step());
      mishap.set_micro_batch(task.micro_batch());
      mishap.set_attempt(
          Draw(membership_.identity().instance, trainer.index(), trainer.restarts()));
      mishap.set_error(std::string(result.outcome.status().message()));
      shards_->lead().Send(message);
      return;
    }
    pb::Push push;
    push.set_step(task.step());
    push.set_micro_batches(agenda_->MicroBatches(Step{task.step()}));
    push.set_samples(agenda_->BatchSize(Step{task.step()}));
    push.mutable_contribution()->set_micro_batch(task.micro_batch());
    push.mutable_contribution()->set_trainer(trainer.index());
    push.mutable_contribution()->set_weights_step(task.weights_step());
    *push.mutable_outcome() = *std::move(result.outcome);
    shards_->Push(std::move(push), std::move(result.output));
  }
  if (!result.outcome.ok()) return;
  if (task.kind() == pb::Task::KIND_INITIALIZE && !membership_.plan()->has_declaration()) {
    *initial_.emplace().mutable_declaration() = trainer.declaration();
    *initial_->mutable_updates() = result.outcome->updates();
    initial_weights_ = std::move(result.output);
  }
  if (task.kind() == pb::Task::KIND_ONCE) {
    once_.emplace().set_index(trainer.program().passed());
    *once_->mutable_stage() = *trainer.program().stage();
    once_->mutable_stage()->set_result(result.outcome->data());
  }
  if (task.kind() == pb::Task::KIND_FINISH && task.chief()) results_ = *std::move(result.outcome);
}

void Worker::OnFetch(const pb::Extent& extent) {
  if (!initial_ || extent.step() != 0 || extent.array() >= Arrays(initial_->declaration())) return;
  const uint64_t floats = initial_weights_.size() / sizeof(float) / Arrays(initial_->declaration());
  if (!Range{0, floats}.Contains(RangeOf(extent))) return;
  pb::Message message = membership_.fence().Stamp();
  *message.mutable_chunk() = extent;
  const uint64_t first = extent.array() * floats;
  membership_.coordinator().Send(
      message, initial_weights_.Floats({first + extent.begin(), first + extent.end()}));
}

void Worker::MaybeInitialize() {
  const pb::Plan& plan = *membership_.plan();
  if (plan.initializer() != membership_.identity().instance || initial_ ||
      AnyTask([](const pb::Task&) { return true; })) {
    return;
  }
  const auto seat = std::ranges::find_if(seats_, [](const Seat& s) { return s.trainer.idle(); });
  if (seat == seats_.end()) return;
  pb::Task task;
  task.set_kind(pb::Task::KIND_INITIALIZE);
  task.set_seed(TaskSeed(plan.spec().seed(), Step{}, MicroBatch{}));
  seat->trainer.Run(task, {});
}

Time Worker::Train(ShardClient& shards) {
  if (const std::optional<Step> step = shards.step()) {
    const bool staged = IsStaged(membership_.plan()->declaration());
    carried_.erase(carried_.begin(), carried_.lower_bound({Next(*step), MicroBatch{}}));
    for (Seat& seat : seats_) {
      if (staged) Guide(seat, shards);
      MaybeCompute(seat, shards, *step);
    }
    if (!staged) MaybeFinish(shards);
  }
  // Ahead of the gradients, so that the lead knows who is idle by the time it commits the step.
  SendRoster(shards);
  return shards.Advance();
}

// A stale queue is dropped only here, with whole weights in hand. So a worker that cannot keep up
// with some shard looks busy, and is not waited for again at every step.
void Worker::MaybeCompute(Seat& seat, const ShardClient& shards, Step weights_step) {
  if (seat.step <= weights_step) seat.queue.clear();
  std::erase_if(seat.queue, [&](MicroBatch i) { return shards.HasPushed(seat.step, i); });
  if (seat.queue.empty() || seat.step != Next(weights_step) || !seat.trainer.idle() ||
      !IsInLoop(seat.trainer, seat.step)) {
    return;
  }
  const MicroBatch micro_batch = seat.queue.front();
  pb::Task task;
  if (seat.carried.contains(micro_batch)) {
    const auto carried = carried_.find({seat.step, micro_batch});
    if (carried == carried_.end()) return;
    task.set_data(carried->second);
  }
  seat.queue.pop_front();
  task.set_chief(IsChief(seat));
  task.set_kind(pb::Task::KIND_COMPUTE);
  task.set_step(seat.step);
  task.set_weights_step(weights_step);
  task.set_micro_batch(micro_batch);
  task.set_seed(agenda_->Seed(seat.step, micro_batch));
  const std::vector<uint64_t> samples = agenda_->Samples(seat.step, micro_batch);
  task.mutable_samples()->Assign(samples.begin(), samples.end());
  seat.trainer.Run(task, shards.weights());
}

void Worker::MaybeFinish(const ShardClient& shards) {
  const uint64_t chief = membership_.plan()->chief();
  if (chief == 0 || !HasFinalWeights()) return;
  bool needs_chief = chief == membership_.identity().instance && !results_ &&
                     !AnyTask([](const pb::Task& task) { return task.chief(); });
  for (Seat& seat : seats_) {
    if (!seat.trainer.idle()) continue;
    pb::Task task;
    task.set_kind(pb::Task::KIND_FINISH);
    task.set_step(shards.newest());
    task.set_chief(std::exchange(needs_chief, false));
    seat.trainer.Run(task, shards.weights());
  }
  for (Seat& seat : seats_) {
    if (needs_chief) seat.trainer.Revive();
  }
}

void Worker::SendRoster(ShardClient& shards) {
  if (!shards.lead().answered()) return last_roster_.clear();
  pb::Message message = shards.fence().Stamp();
  pb::Roster& roster = *message.mutable_roster();
  const bool connected = !shards.Unreached();
  for (Seat& seat : seats_) {
    if (!connected || !seat.trainer.ready() || !IsInLoop(seat.trainer, Next(shards.newest()))) {
      Withdraw(seat);
      continue;
    }
    seat.offered = true;
    seat.trainer.OnCaughtUp();
    pb::Roster::Trainer& entry = *roster.add_trainers();
    entry.set_index(seat.trainer.index());
    entry.set_life(seat.life);
    entry.set_assignment(seat.assignment);
    entry.set_left(seat.queue.size() + (seat.trainer.idle() ? 0 : 1));
    entry.set_pace_nanoseconds(seat.trainer.pace().count());
  }
  if (std::string news = message.SerializeAsString(); news != last_roster_) {
    last_roster_ = std::move(news);
    roster.set_sequence(++rosters_);
    shards.lead().Send(message);
  }
}

Time Worker::Report() {
  pb::Report report;
  report.set_leaving(leaving_);
  const bool at_last_step = shards_ && shards_->step() == LastStep(*membership_.plan());
  for (const Seat& seat : seats_) {
    const Trainer& trainer = seat.trainer;
    if (trainer.ready()) report.set_ready(true);
    if (at_last_step && (trainer.idle() || trainer.done())) report.set_can_finish(true);
    for (const std::string& warning : trainer.warnings()) report.add_warnings(warning);
    if (!trainer.refusal().empty()) report.set_refusal(trainer.refusal());
    if (!trainer.failure().empty()) report.set_failure(trainer.failure());
    report.set_trainer_restarts(report.trainer_restarts() + trainer.restarts());
  }
  if (initial_) *report.mutable_snapshot() = *initial_;
  if (auto proposal = Proposal()) *report.mutable_proposal() = *std::move(proposal);
  if (results_) *report.mutable_results() = *results_;
  return membership_.Report(std::move(report), membership_.fence().generation,
                            shards_ ? shards_->newest() : Step{});
}

Time Worker::Leave(ExitStatus status) {
  leave_by_ = std::min(leave_by_, env_.Now() + kFinishGrace);
  const bool finishing =
      std::ranges::any_of(seats_, [](const Seat& seat) { return seat.trainer.finishing(); });
  if (status == kExitSucceeded && finishing && !leaving_ && env_.Now() < leave_by_)
    return leave_by_;
  env_.Exit(status);
  return kNever;
}

void Worker::Withdraw(Seat& seat) {
  if (!std::exchange(seat.offered, false)) return;
  ++seat.life;
  seat.assignment = 0;
  seat.queue.clear();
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
  return shards_ && shards_->step() && IsFinalStep(*membership_.plan(), *shards_->step());
}

bool Worker::IsChief(const Seat& seat) const {
  return IsStaged(membership_.plan()->declaration()) && &seat == &seats_.front() &&
         membership_.plan()->chief() == membership_.identity().instance;
}

}  // namespace paceline
