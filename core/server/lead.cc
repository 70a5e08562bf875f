#include "core/server/lead.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/server/exact_sum.h"

namespace paceline {
namespace {

constexpr size_t kMaxAttempts = 3;
constexpr Duration kShortestStall = std::chrono::seconds(2);
// As in torch.nn.utils.clip_grad_norm_.
constexpr double kClipEpsilon = 1e-6;

}  // namespace

Lead::Lead(Environment& env, Fence fence, const pb::Plan& plan, const Shard& shard,
           const Snapshotter& snapshotter)
    : env_(env),
      fence_(fence),
      shard_(shard),
      snapshotter_(snapshotter),
      agenda_(plan.declaration(), plan.spec(), plan.stages()),
      last_step_(LastStep(plan)),
      clip_grad_norm_(plan.declaration().clip_grad_norm()),
      shards_(plan.servers_size()) {
  verdict_.set_step(shard.step());
  verdict_.set_snapshot_step(shard.step());
  OpenNextStep();
}

void Lead::OnRoster(LinkId link, const pb::Roster& roster) {
  Worker& worker = workers_[link];
  if (roster.sequence() <= worker.sequence) return;
  worker.sequence = roster.sequence();
  std::vector<TrainerId> gone = std::exchange(worker.trainers, {});
  for (const pb::Roster::Trainer& trainer : roster.trainers()) {
    const TrainerId id{trainer.index(), trainer.life(), static_cast<uint64_t>(link)};
    dispatcher_.Update(id,
                       {trainer.assignment(), trainer.left(), Duration(trainer.pace_nanoseconds())},
                       env_.Now());
    worker.trainers.push_back(id);
    std::erase(gone, id);
  }
  for (const TrainerId& id : gone) dispatcher_.Remove(id);
}

void Lead::OnMishap(const pb::Mishap& mishap) {
  // Work that could no longer count may have run on torn weights, so its errors mean nothing.
  if (mishap.step() != open_step() || mishap.micro_batch() >= holders_.size() ||
      holders_[mishap.micro_batch()] == shards_.size()) {
    return;
  }
  std::set<uint64_t>& attempts = failed_attempts_[MicroBatch{mishap.micro_batch()}];
  attempts.insert(mishap.attempt());
  if (attempts.size() == kMaxAttempts) {
    failure_ = fmt::format("micro-batch {} of step {} failed {} times: {}", mishap.micro_batch(),
                           mishap.step(), kMaxAttempts, mishap.error());
  }
}

void Lead::OnHolding(LinkId link, const pb::Holding& holding) {
  if (holding.shard() >= shards_.size()) return;
  Follower& shard = shards_[holding.shard()];
  // Links are numbered as they come, so a late message on an old one cannot displace a new one.
  if (link > shard.link) {
    shard.link = link;
    shard.informed = false;
  }
  if (holding.step() != open_step()) return;
  for (const uint32_t micro_batch : holding.micro_batches()) {
    if (micro_batch >= holders_.size() || shard.holds[micro_batch]) continue;
    shard.holds[micro_batch] = true;
    if (++holders_[micro_batch] == shards_.size()) dispatcher_.OnArrived(MicroBatch{micro_batch});
  }
  if (holding.has_ready()) shard.ready = holding.ready();
}

void Lead::OnClosed(LinkId link) {
  for (Follower& shard : shards_) {
    if (shard.link == link) shard.link = LinkId::kNone;
  }
  if (const auto worker = workers_.extract(link)) {
    for (const TrainerId& id : worker.mapped().trainers) dispatcher_.Remove(id);
  }
}

Time Lead::Advance(const pb::Plan& plan, const pb::Durable& durable) {
  FollowStages(plan);
  backlog_.DropThrough(Step{durable.ledger_step()});
  const bool commit = AllReady() && !backlog_.full();
  if (commit) Commit();
  const Step step{verdict_.step()};
  if (snapshotter_.IsDue(step, commit, IsFinalStep(plan, step), durable)) OrderSnapshot();
  InformFollowers();
  if (failure_.empty()) Deal();
  const Time now = env_.Now();
  return std::min(dispatcher_.NextDeal(now), now < StalledAt() ? StalledAt() : kNever);
}

void Lead::FollowStages(const pb::Plan& plan) {
  if (LastStep(plan) <= last_step_) return;
  const bool paused = open_step() > last_step_;
  agenda_ = Agenda(plan.declaration(), plan.spec(), plan.stages());
  last_step_ = LastStep(plan);
  if (paused) OpenNextStep();
}

void Lead::OpenNextStep() {
  const uint32_t count = open_step() <= last_step_ ? agenda_.MicroBatches(open_step()) : 0;
  opened_ = env_.Now();
  holders_.assign(count, 0);
  failed_attempts_.clear();
  for (Follower& shard : shards_) {
    shard.holds.assign(count, false);
    shard.ready.reset();
  }
  dispatcher_.Open(count, opened_);
}

// The ready rule. If a shard went ahead alone, a worker that died between two pushes would leave
// another shard missing a micro-batch whose weights are gone.
bool Lead::AllReady() const {
  return std::ranges::all_of(shards_,
                             [](const Follower& shard) { return shard.ready.has_value(); });
}

void Lead::Commit() {
  ExactSum squares;
  bool finite = true;
  for (Follower& shard : shards_) {
    shard.informed = false;
    if (!shard.ready) continue;
    const auto& digits = shard.ready->squares();
    squares.Add({digits.data(), static_cast<size_t>(digits.size())});
    finite = finite && shard.ready->finite();
  }
  const double norm = finite ? std::sqrt(squares.Value()) : std::numeric_limits<double>::infinity();

  pb::StepRecord record = shard_.Record();
  record.set_time(env_.UnixSeconds());
  record.set_grad_norm(norm);
  if (!finite) {
    record.set_skipped(true);
    env_.Log(Severity::kWarning,
             fmt::format("skipping step {}: its gradient is not finite", record.step()));
  }
  verdict_.set_step(record.step());
  verdict_.set_skip(record.skipped());
  verdict_.set_scale(static_cast<float>(
      clip_grad_norm_ > 0 ? std::min(1.0, clip_grad_norm_ / (norm + kClipEpsilon)) : 1.0));
  backlog_.Add(std::move(record));
  OpenNextStep();
}

void Lead::OrderSnapshot() {
  verdict_.set_snapshot_step(verdict_.step());
  for (Follower& shard : shards_) shard.informed = false;
}

void Lead::InformFollowers() {
  for (Follower& shard : shards_) {
    if (shard.link == LinkId::kNone || std::exchange(shard.informed, true)) continue;
    pb::Message message = fence_.Stamp();
    *message.mutable_verdict() = verdict_;
    env_.Send(shard.link, message);
  }
}

void Lead::Deal() {
  for (const Dispatcher::Assignment& assignment : dispatcher_.Deal(env_.Now())) {
    pb::Message message = fence_.Stamp();
    pb::Assignment& body = *message.mutable_assignment();
    body.set_index(assignment.trainer.index);
    body.set_life(assignment.trainer.life);
    body.set_number(assignment.number);
    body.set_step(open_step());
    const LinkId worker{assignment.trainer.worker};
    for (const MicroBatch micro_batch : assignment.micro_batches) {
      body.add_micro_batches(micro_batch);
      if (SendCarried(worker, micro_batch)) body.add_carried(micro_batch);
    }
    env_.Send(worker, message);
  }
}

bool Lead::SendCarried(LinkId worker, MicroBatch micro_batch) {
  const std::string& state = shard_.CarriedAfter(verdict_, micro_batch);
  if (state.empty()) return false;
  pb::Message message = fence_.Stamp();
  message.mutable_carried()->set_step(open_step());
  message.mutable_carried()->set_micro_batch(micro_batch);
  message.mutable_carried()->set_state(state);
  env_.Send(worker, message);
  return true;
}

Time Lead::StalledAt() const {
  if (open_step() > last_step_) return kNever;
  return opened_ + std::max(kShortestStall, 2 * dispatcher_.patience());
}

std::string Lead::Awaited() const {
  if (env_.Now() < StalledAt()) return "";
  const auto awaits = [&](std::string_view whom) {
    return fmt::format("step {} awaits {}", uint64_t{open_step()}, whom);
  };
  if (backlog_.full()) return awaits("the coordinator, which has to store the ledger first");
  for (size_t i = 1; i < shards_.size(); ++i) {
    if (shards_[i].link == LinkId::kNone)
      return awaits(fmt::format("ps-{}, which is not connected to ps-0", i));
  }
  for (size_t i = 1; i < shards_.size() && shards_[0].ready; ++i) {
    if (!shards_[i].ready)
      return awaits(fmt::format("ps-{}, which lacks micro-batches that ps-0 has", i));
  }
  return awaits(dispatcher_.Awaited());
}

}  // namespace paceline
