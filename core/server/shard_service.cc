#include "core/server/shard_service.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/insight/meter.h"
#include "core/model/mode.h"
#include "core/modes/free_intake.h"
#include "core/modes/free_lead.h"
#include "core/spec/limits.h"
#include "core/step/lockstep_lead.h"

namespace paceline {

ShardService::ShardService(Environment& env, Fence fence, const pb::Plan& plan, uint32_t index,
                           Dialer& coordinator)
    : env_(env),
      fence_(fence),
      coordinator_(coordinator),
      shard_(env, plan, index, Step{plan.origin().step()}),
      snapshotter_(env, plan, shard_, shard_.step()),
      loader_(std::in_place, env, shard_, plan.origin(), index) {
  verdict_.set_step(step());
  verdict_.set_snapshot_step(step());
  if (RunsFree(plan.spec())) {
    intake_ = std::make_unique<FreeIntake>(env, plan.spec(), shard_, index);
    if (index == 0) lead_ = std::make_unique<FreeLead>(env, fence, plan, verdict_, snapshotter_);
    return;
  }
  intake_ = std::make_unique<LockstepIntake>(env, shard_, index);
  if (index == 0) {
    lead_ = std::make_unique<LockstepLead>(env, fence, plan, verdict_, shard_, snapshotter_);
  }
}

ShardService::~ShardService() {
  for (const auto& [link, peer] : peers_) env_.Close(link);
}

Slice ShardService::Place(LinkId link, const pb::Message& message, size_t bytes) {
  if (message.has_chunk() && loader_) return loader_->download().Place(message.chunk(), bytes);
  if (!message.has_push() && !message.has_part()) return {};
  peers_.try_emplace(link);
  return intake_->Place(link, message, bytes);
}

void ShardService::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (coordinator_.Owns(link)) {
    if (message.has_chunk() && loader_) {
      loader_->download().OnChunk(message.chunk(), std::move(payload));
    } else if (Image* image = snapshotter_.held(); image != nullptr && message.has_fetch()) {
      image->Serve(env_, link, fence_, message.fetch());
    } else if (message.has_durable()) {
      snapshotter_.OnDurable(message.durable());
    }
    return;
  }
  if (to_lead_ && to_lead_->Owns(link)) {
    to_lead_->OnAnswer();
    if (Supersedes(message.verdict(), verdict_)) verdict_ = message.verdict();
    return;
  }

  peers_.try_emplace(link);
  if (message.has_pull()) {
    OnPull(link, message.pull());
  } else if (message.has_lookup()) {
    OnLookup(link, message.lookup());
  } else if (message.has_push() || message.has_part()) {
    for (const LinkId faulty : intake_->OnMessage(link, message, std::move(payload)))
      HangUp(faulty);
  } else if (lead_) {
    lead_->OnMessage(link, message);
  }
}

void ShardService::OnClosed(LinkId link) {
  if (to_lead_ && to_lead_->Owns(link)) to_lead_->OnClosed();
  if (lead_) lead_->OnClosed(link);
  intake_->OnClosed(link);
  peers_.erase(link);
  new_pulls_.erase(link);
}

Time ShardService::Advance(const pb::Plan& plan) {
  if (loader_) {
    if (!loader_->Advance(coordinator_, fence_)) return kNever;
    loader_.reset();
    env_.Log(Severity::kInfo,
             fmt::format("generation {}: holding its shard of the checkpoint of step {}",
                         uint64_t{fence_.generation}, uint64_t{step()}));
  }
  if (const pb::Lineup& lineup = plan.lineup(); lineup.number() > standing_.lineup()) {
    standing_.set_lineup(lineup.number());
    if (lead_) lead_->OnLineup(lineup);
  }
  const Time next = lead_ ? RunAsLead(*lead_, plan) : RunAsFollower(plan);

  standing_.clear_verdict();
  if (plan.has_lineup() && !plan.lineup().open()) *standing_.mutable_verdict() = verdict_;
  return snapshotter_.Prepare() ? env_.Now() : next;
}

Step ShardService::RequestCheckpoint() {
  pb::Durable& durable = snapshotter_.durable();
  durable.set_wanted_step(std::max<uint64_t>(durable.wanted_step(), step()));
  return step();
}

void ShardService::Describe(pb::Report& report) const {
  report.set_ready(!loader_);
  if (lead_ && !loader_) lead_->Describe(report);
  if (!intake_->failure().empty()) report.set_failure(intake_->failure());
  snapshotter_.Describe(report);
  *report.mutable_standing() = standing_;
}

void ShardService::Describe(pb::Vitals& vitals) const {
  if (lead_ && !loader_) lead_->DescribeNow(vitals);
}

void ShardService::OnPull(LinkId link, const pb::Pull& pull) {
  Peer& peer = peers_[link];
  new_pulls_.insert(link);
  if (pull.number() == 0) {
    peer.wants = std::max(peer.wants, {Step{pull.step()}});
    return;
  }
  if (pull.seat() >= kMaxTrainersPerWorker) return HangUp(link);
  Reader& copier = peer.copiers[pull.seat()];
  if (pull.number() <= copier.number) return;
  copier.number = pull.number();
  copier.wants = Step{pull.step()};
}

// In lockstep, a worker asks only at its own step or an earlier one. What it gets at a later step
// can no longer count.
void ShardService::OnLookup(LinkId link, const pb::Lookup& message) {
  const absl::StatusOr<Lookup> lookup =
      Lookup::Read(message, shard_.declaration(), shard_.layout());
  if (!lookup.ok() || message.seat() >= kMaxTrainersPerWorker) return HangUp(link);
  Reader& reader = peers_[link].readers[message.seat()];
  if (message.number() <= reader.number) return;
  reader.number = message.number();
  const Meter::Hold pulling = env_.meter().Enter(Phase::kPull);
  const Range answer{0, lookup->floats};
  if (reader.memory.size() < answer.bytes()) {
    reader.memory = env_.Allocate(2 * answer.bytes(),
                                  env_.SharesMemory(link) ? Sharing::kShared : Sharing::kPrivate);
  }
  shard_.Read(*lookup, reader.memory.floats());
  pb::Message reply = fence_.Stamp();
  reply.mutable_found()->set_seat(message.seat());
  reply.mutable_found()->set_number(message.number());
  env_.Send(link, reply, reader.memory.Floats(answer));
}

void ShardService::HangUp(LinkId link) {
  env_.Close(link);
  OnClosed(link);
}

Time ShardService::RunAsLead(Lead& lead, const pb::Plan& plan) {
  if (std::optional<pb::Holding> news = intake_->News(LinkId::kNone)) {
    pb::Message message;
    *message.mutable_holding() = *std::move(news);
    lead.OnMessage(LinkId::kNone, message);
  }
  backlog_.DropThrough(Step{snapshotter_.durable().ledger_step()});
  Time next = lead.Advance(plan, !backlog_.full());
  verdict_ = lead.verdict();
  // Another push may have been waiting for this one.
  if (verdict_.step() > step() && RunsFree(plan.spec())) next = env_.Now();
  Obey();
  return std::min(next, backlog_.Flush(coordinator_, fence_, env_.Now()));
}

Time ShardService::RunAsFollower(const pb::Plan& plan) {
  if (!to_lead_ && plan.open()) {
    to_lead_.emplace(env_, plan.servers(0).endpoints(), plan.spec().transport());
  }
  Obey();
  if (!to_lead_) return kNever;
  to_lead_->MaybeDial();
  if (!to_lead_->open()) return to_lead_->next_dial();
  if (std::optional<pb::Holding> news = intake_->News(to_lead_->link())) {
    pb::Message message = fence_.Stamp();
    *message.mutable_holding() = *std::move(news);
    to_lead_->Send(message);
  }
  return kNever;
}

void ShardService::Obey() {
  if (intake_->CanApply(verdict_)) {
    // This verdict may have overtaken the one that first ordered the snapshot.
    if (snapshotter_.Owes(verdict_)) snapshotter_.Take();
    intake_->Apply(verdict_, lead_ ? &backlog_ : nullptr);
  }
  // The weights go out first, so that the copy is made while the trainers compute.
  ServeWeights();
  env_.meter().OnStep(step());
  if (snapshotter_.Owes(verdict_)) snapshotter_.Take();
}

void ShardService::ServeWeights() {
  if (std::exchange(served_, step()) != step()) {
    for (auto& [link, peer] : peers_) Serve(link, peer);
  } else {
    for (const LinkId link : new_pulls_) Serve(link, peers_.at(link));
  }
  new_pulls_.clear();
}

void ShardService::Serve(LinkId link, Peer& peer) {
  for (auto& [seat, copier] : peer.copiers) ServeCopy(link, seat, copier);
  if (peer.wants <= peer.has || peer.wants > step()) return;
  peer.has = step();
  pb::Message message = fence_.Stamp();
  message.mutable_weights()->set_step(step());
  env_.Send(link, message, shard_.arrays()[0]);
}

// Other trainers' pushes change the weights while this one's work still counts.
void ShardService::ServeCopy(LinkId link, uint32_t seat, Reader& copier) {
  if (!copier.wants || copier.wants > step()) return;
  copier.wants.reset();
  const Meter::Hold pulling = env_.meter().Enter(Phase::kPull);
  const Slice& weights = shard_.arrays()[0];
  if (copier.memory.empty()) {
    copier.memory = env_.Allocate(weights.size(),
                                  env_.SharesMemory(link) ? Sharing::kShared : Sharing::kPrivate);
  }
  std::ranges::copy(weights.bytes(), copier.memory.bytes().begin());
  pb::Message message = fence_.Stamp();
  message.mutable_weights()->set_step(step());
  message.mutable_weights()->set_number(copier.number);
  message.mutable_weights()->set_seat(seat);
  env_.Send(link, message, copier.memory);
}

}  // namespace paceline
