#include "core/commit/sync_leader.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/membership/grid.h"
#include "core/runtime/identity.h"

namespace paceline {

SyncLeader::SyncLeader(Environment& env, Fence fence, const pb::Plan& plan, const Holder& holder)
    : Leader(env, fence, plan, holder),
      agenda_(plan),
      needs_group_(HasGroup(plan.spec(), plan.declaration())) {
  for (uint32_t voter = 0; voter < servers_; ++voter) holds_.try_emplace(voter);
  OpenStep();
}

void SyncLeader::OnGroup(const pb::WorkerGroup& group) {
  fence_.group = group.number();
  needs_group_ = false;
  voters_.resize(servers_);
  holds_.erase(holds_.lower_bound(servers_), holds_.end());
  for (size_t i = 0; i < holder_count_.size(); ++i) {
    holder_count_[i] =
        std::ranges::count_if(holds_, [i](const auto& holds) { return holds.second[i]; });
  }
  for (const pb::WorkerGroup::Member& member : group.members()) {
    if (Sums(group, member)) holds_[voters_.size()].resize(holder_count_.size());
    voters_.push_back({.name = ProcessName(pb::ROLE_WORKER, member.index())});
  }
  opened_ = env_.Now();
  dispatcher_.Reopen(opened_);
  checker_.Abandon();
  boundary_.OnNewGroup(group.members_size());
  // The member that took the workers' part of that snapshot may be gone.
  if (snapshotter_.IsUnderWay(decision_)) WantSnapshot();
}

void SyncLeader::FillReport(pb::Report& report) const {
  Leader::FillReport(report);
  if (checker_.mismatch()) *report.mutable_mismatch() = *checker_.mismatch();
}

void SyncLeader::OnTrainerGone(TrainerId id) {
  dispatcher_.Remove(id);
  checker_.OnTrainerGone(id);
}

void SyncLeader::OnTrainer(TrainerId id, const pb::Roster::Trainer& trainer) {
  checker_.OnTrainer(id, trainer.unproven());
  dispatcher_.Update(
      id, {trainer.assignment(), trainer.left(), Duration(trainer.pace_nanoseconds())}, env_.Now());
}

void SyncLeader::OnVote(const pb::Vote& vote) {
  if (vote.step() != open_step()) return;
  if (const auto voter = holds_.find(vote.voter()); voter != holds_.end()) {
    std::vector<bool>& holds = voter->second;
    for (const uint32_t micro_batch : vote.micro_batches()) {
      if (micro_batch >= holds.size() || holds[micro_batch]) continue;
      holds[micro_batch] = true;
      if (++holder_count_[micro_batch] == holds_.size()) {
        dispatcher_.OnArrived(MicroBatch{micro_batch});
      }
    }
  }
  if (vote.has_ready()) voters_[vote.voter()].ready = vote.ready();
  if (vote.has_state()) voters_[vote.voter()].state = vote.state();
}

bool SyncLeader::CouldCount(const pb::TaskError& task_error) const {
  return task_error.step() == open_step() && task_error.micro_batch() < holder_count_.size() &&
         holder_count_[task_error.micro_batch()] < holds_.size();
}

void SyncLeader::OnLastStepMoved(const pb::Plan& plan, bool paused) {
  agenda_ = Agenda(plan);
  if (paused) OpenStep();
}

// The ready rule. If a holder went ahead alone, a worker that died between two pushes would leave
// another holder missing a micro-batch whose weights are gone.
uint64_t SyncLeader::CommittableSteps() {
  const auto is_ready = [](const Voter& voter) { return voter.ready.has_value(); };
  return !needs_group_ && std::ranges::all_of(voters_, is_ready) && PassesChecks() ? 1 : 0;
}

bool SyncLeader::PassesChecks() {
  std::vector<Checker::Vote> votes;
  std::vector<const pb::Ready*> parts;
  for (const Voter& voter : voters_) {
    if (!voter.ready) continue;
    votes.push_back({voter.name, &*voter.ready, voter.state ? &*voter.state : nullptr});
    parts.push_back(&*voter.ready);
  }
  const bool passes = checker_.Passes({open_step(), shard_.accumulator(), votes, NormOf(parts),
                                       decision_.usual_norm(), dispatcher_, env_.Now()});
  if (checker_.wants_state() && !decision_.compare()) {
    decision_.set_compare(true);
    for (Voter& voter : voters_) voter.informed = false;
  }
  return passes;
}

void SyncLeader::OnCommitted() {
  checker_.OnCommitted(shard_.accumulator(), decision_);
  task_errors_.Forget({0, open_step()});
  OpenStep();
}

Time SyncLeader::Deal() {
  const Time now = env_.Now();
  if (checker_.under_way()) {
    for (auto& [trainer, micro_batches] : checker_.Deal(dispatcher_, now)) {
      Send(dispatcher_.Assign(trainer, std::move(micro_batches), now), /*recompute=*/true);
    }
    return checker_.NextDeal(now);
  }
  for (const Dispatcher::Assignment& assignment : dispatcher_.Deal(now)) {
    Send(assignment, /*recompute=*/false);
  }
  for (const Repeat cause : dispatcher_.TakeRepeats()) env_.meter().OnRepeat(cause);
  return dispatcher_.NextDeal(now);
}

void SyncLeader::Send(const Dispatcher::Assignment& assignment, bool recompute) {
  pb::Message message = fence_.Stamp();
  pb::Assignment& body = *message.mutable_assignment();
  body.set_index(assignment.trainer.index);
  body.set_life(assignment.trainer.life);
  body.set_number(assignment.number);
  body.set_step(open_step());
  body.set_recompute(recompute);
  checker_.Annotate(assignment.trainer, body);
  const LinkId worker{assignment.trainer.worker};
  for (const MicroBatch micro_batch : assignment.micro_batches) {
    body.add_micro_batches(micro_batch);
    if (SendCarried(worker, micro_batch)) body.add_carried(micro_batch);
  }
  env_.Send(worker, message);
  boundary_.OnDealt();
}

std::string SyncLeader::AwaitedWork() const {
  if (checker_.under_way()) return checker_.Awaited();
  const auto has_all = [](const auto& holds) {
    return std::ranges::count(holds.second, false) == 0;
  };
  const auto ahead = std::ranges::find_if(holds_, has_all);
  const auto behind = std::ranges::find_if_not(holds_, has_all);
  if (ahead == holds_.end()) return dispatcher_.Awaited();
  if (behind != holds_.end()) {
    return fmt::format("{}, which lacks micro-batches that {} has", voters_[behind->first].name,
                       voters_[ahead->first].name);
  }
  const char* cause = shard_.declaration().replicated()
                          ? ", whose trainer is still busy, or which lacks a part of the sum"
                          : ", which lacks a part of the sum";
  for (const Voter& voter : voters_) {
    if (!voter.ready) return voter.name + cause;
  }
  return "the workers that all-reduce";
}

void SyncLeader::OpenStep() {
  const uint32_t count = open_step() <= last_step_ ? agenda_.MicroBatches(open_step()) : 0;
  holder_count_.assign(count, 0);
  for (auto& [voter, holds] : holds_) holds.assign(count, false);
  dispatcher_.Open(count, env_.Now());
}

bool SyncLeader::SendCarried(LinkId worker, MicroBatch micro_batch) {
  const Slice state = shard_.CarriedAfter(decision_, micro_batch);
  if (state.empty()) return false;
  pb::Message message = fence_.Stamp();
  message.mutable_carried()->set_step(open_step());
  message.mutable_carried()->set_micro_batch(micro_batch);
  env_.Send(worker, message, state);
  return true;
}

}  // namespace paceline
