#include "core/step/lockstep_lead.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/node/membership.h"

namespace paceline {

LockstepLead::LockstepLead(Environment& env, Fence fence, const pb::Plan& plan, pb::Verdict last,
                           const Shard& shard, const Snapshotter& snapshotter)
    : Lead(env, fence, plan, std::move(last), snapshotter),
      shard_(shard),
      agenda_(plan.declaration(), plan.spec(), plan.stages()),
      needs_lineup_(AllReduces(plan.spec())) {
  OpenStep();
}

void LockstepLead::OnLineup(const pb::Lineup& lineup) {
  fence_.lineup = lineup.number();
  needs_lineup_ = false;
  shards_.resize(servers_);
  holds_.resize(servers_);
  for (size_t i = 0; i < holders_.size(); ++i) {
    holders_[i] = std::ranges::count_if(holds_, [i](const auto& holds) { return holds[i]; });
  }
  for (const pb::Lineup::Member& member : lineup.members()) {
    shards_.push_back({.name = ProcessName(pb::ROLE_WORKER, member.index())});
    holds_.emplace_back(holders_.size());
  }
  opened_ = env_.Now();
  dispatcher_.Reopen(opened_);
  // Whoever held the workers' part of it may be gone.
  if (snapshotter_.IsUnderWay(verdict_)) OrderSnapshot();
}

void LockstepLead::OnTrainer(TrainerId id, const pb::Roster::Trainer& trainer) {
  dispatcher_.Update(
      id, {trainer.assignment(), trainer.left(), Duration(trainer.pace_nanoseconds())}, env_.Now());
}

void LockstepLead::OnHolding(const pb::Holding& holding) {
  if (holding.step() != open_step()) return;
  std::vector<bool>& holds = holds_[holding.shard()];
  for (const uint32_t micro_batch : holding.micro_batches()) {
    if (micro_batch >= holders_.size() || holds[micro_batch]) continue;
    holds[micro_batch] = true;
    if (++holders_[micro_batch] == shards_.size()) dispatcher_.OnArrived(MicroBatch{micro_batch});
  }
  if (holding.has_ready()) shards_[holding.shard()].ready = holding.ready();
}

bool LockstepLead::CouldCount(const pb::Mishap& mishap) const {
  return mishap.step() == open_step() && mishap.micro_batch() < holders_.size() &&
         holders_[mishap.micro_batch()] < shards_.size();
}

void LockstepLead::OnMoreSteps(const pb::Plan& plan, bool paused) {
  agenda_ = Agenda(plan.declaration(), plan.spec(), plan.stages());
  if (paused) OpenStep();
}

// The ready rule. If a shard went ahead alone, a worker that died between two pushes would leave
// another shard missing a micro-batch whose weights are gone.
uint64_t LockstepLead::Propose() {
  const auto is_ready = [](const Follower& shard) { return shard.ready.has_value(); };
  return !needs_lineup_ && std::ranges::all_of(shards_, is_ready) ? 1 : 0;
}

void LockstepLead::OnCommitted() {
  mishaps_.Forget({0, open_step()});
  OpenStep();
}

Time LockstepLead::Deal() {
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
  for (const Repeat cause : dispatcher_.TakeRepeats()) env_.meter().OnRepeat(cause);
  return dispatcher_.NextDeal(env_.Now());
}

std::string LockstepLead::AwaitedWork() const {
  const auto has_all = [](const auto& holds) { return std::ranges::count(holds, false) == 0; };
  const size_t ahead = std::ranges::find_if(holds_, has_all) - holds_.begin();
  const size_t behind = std::ranges::find_if_not(holds_, has_all) - holds_.begin();
  if (ahead == holds_.size()) return dispatcher_.Awaited();
  if (behind < holds_.size()) {
    return fmt::format("{}, which lacks micro-batches that {} has", shards_[behind].name,
                       shards_[ahead].name);
  }
  for (const Follower& shard : shards_) {
    if (!shard.ready) return shard.name + ", which lacks a part of the sum";
  }
  return "the workers that all-reduce";
}

void LockstepLead::OpenStep() {
  const uint32_t count = open_step() <= last_step_ ? agenda_.MicroBatches(open_step()) : 0;
  holders_.assign(count, 0);
  holds_.assign(shards_.size(), std::vector<bool>(count));
  dispatcher_.Open(count, env_.Now());
}

bool LockstepLead::SendCarried(LinkId worker, MicroBatch micro_batch) {
  const std::string& state = shard_.CarriedAfter(verdict_, micro_batch);
  if (state.empty()) return false;
  pb::Message message = fence_.Stamp();
  message.mutable_carried()->set_step(open_step());
  message.mutable_carried()->set_micro_batch(micro_batch);
  env_.Send(worker, message, HeapCopy(state));
  return true;
}

}  // namespace paceline
