#include "core/server/shard_service.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace paceline {

ShardService::ShardService(Environment& env, Fence fence, const pb::Plan& plan, uint32_t index,
                           Dialer& coordinator)
    : env_(env),
      fence_(fence),
      index_(index),
      coordinator_(coordinator),
      shard_(env, plan, index),
      snapshotter_(env, plan, shard_),
      origin_arrays_(std::min<size_t>(plan.origin_arrays(), shard_.arrays().size())) {
  durable_.set_checkpoint_step(shard_.step());
  if (index == 0) lead_.emplace(env, fence, plan, shard_, snapshotter_);
  if (index == 0) origin_carried_bytes_ = plan.origin().carried_bytes();
  StartLoading();
}

ShardService::~ShardService() {
  for (const auto& [link, peer] : peers_) env_.Close(link);
}

Slice ShardService::Place(const pb::Message& message, size_t bytes) {
  if (message.has_chunk() && loading_) return loading_->Place(message.chunk(), bytes);
  if (message.has_push() && shard_.Wants(message.push()) && bytes == shard_.range().bytes()) {
    return shard_.LendBuffer();
  }
  return {};
}

void ShardService::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (coordinator_.Owns(link)) {
    if (message.has_chunk() && loading_) loading_->OnChunk(message.chunk(), std::move(payload));
    if (message.has_fetch()) OnFetch(message.fetch());
    if (message.has_durable()) OnDurable(message.durable());
    return;
  }
  if (to_lead_ && to_lead_->Owns(link)) {
    to_lead_->OnAnswer();
    const auto order = [](const pb::Verdict& v) { return std::pair(v.step(), v.snapshot_step()); };
    if (order(message.verdict()) > order(verdict_)) verdict_ = message.verdict();
    return;
  }

  Peer& peer = peers_[link];
  if (message.has_pull()) peer.wants = std::max(peer.wants, {Step{message.pull().step()}});
  if (message.has_push()) OnPush(link, message.push(), std::move(payload));
  if (!lead_) return;
  if (message.has_roster()) lead_->OnRoster(link, message.roster());
  if (message.has_mishap()) lead_->OnMishap(message.mishap());
  if (message.has_holding()) lead_->OnHolding(link, message.holding());
}

void ShardService::OnClosed(LinkId link) {
  if (to_lead_ && to_lead_->Owns(link)) to_lead_->OnClosed();
  if (lead_) lead_->OnClosed(link);
  peers_.erase(link);
}

void ShardService::OnCoordinatorLost() {
  if (loading_) StartLoading();
  if (lead_) lead_->backlog().OnCoordinatorLost();
}

Time ShardService::Advance(const pb::Plan& plan) {
  if (loading_) Load();
  if (loading_) return kNever;

  const Time next = lead_ ? RunAsLead(*lead_, plan) : RunAsFollower(plan);
  return snapshotter_.Prepare(durable_) ? env_.Now() : next;
}

Step ShardService::RequestCheckpoint() {
  durable_.set_wanted_step(std::max<uint64_t>(durable_.wanted_step(), step()));
  return step();
}

void ShardService::Describe(pb::Report& report) const {
  report.set_ready(!loading_);
  report.set_failure(lead_ && failure_.empty() ? lead_->failure() : failure_);
  if (lead_ && !loading_) report.set_waiting(lead_->Awaited());
  if (const pb::Snapshot* held = snapshotter_.held()) *report.mutable_snapshot() = *held;
  *report.mutable_durable() = durable_;
}

void ShardService::OnPush(LinkId link, const pb::Push& push, Slice gradient) {
  if (!shard_.Wants(push)) return;
  const absl::Status added = shard_.Add(push, std::move(gradient));
  if (added.ok()) {
    unannounced_.push_back(MicroBatch{push.contribution().micro_batch()});
  } else if (absl::IsFailedPrecondition(added)) {
    failure_ = std::string(added.message());
  } else {
    env_.Log(Severity::kWarning, "closing a link: " + std::string(added.message()));
    env_.Close(link);
    OnClosed(link);
  }
}

void ShardService::OnFetch(const pb::Extent& extent) {
  Slice data = snapshotter_.Find(extent);
  if (data.empty()) return;
  pb::Message message = fence_.Stamp();
  *message.mutable_chunk() = extent;
  coordinator_.Send(message, std::move(data));
}

void ShardService::OnDurable(const pb::Durable& durable) {
  durable_.set_ledger_step(std::max(durable_.ledger_step(), durable.ledger_step()));
  durable_.set_checkpoint_step(std::max(durable_.checkpoint_step(), durable.checkpoint_step()));
  durable_.set_wanted_step(std::max(durable_.wanted_step(), durable.wanted_step()));
  snapshotter_.Release(checkpoint_step());
}

void ShardService::StartLoading() {
  const uint64_t carried = CarriedFloats(origin_carried_bytes_);
  origin_carried_ = HeapSlice(carried * sizeof(float));
  loading_.emplace(shard_.step(), origin_arrays_, std::vector{shard_.range()}, carried);
}

void ShardService::Load() {
  while (const auto chunk = loading_->NextArrival()) {
    const bool carried = chunk->extent.array() == kCarriedArray;
    const Slice& array = carried ? origin_carried_ : shard_.arrays()[chunk->extent.array()];
    const uint64_t offset = chunk->extent.begin() - (carried ? 0 : shard_.range().begin);
    std::ranges::copy(chunk->data.bytes(), array.bytes().subspan(offset * sizeof(float)).begin());
  }
  if (loading_->done()) {
    loading_.reset();
    shard_.set_carried(UnpackCarried(std::exchange(origin_carried_, {}), origin_carried_bytes_));
    env_.Log(Severity::kInfo,
             fmt::format("generation {}: holding {} floats from the checkpoint of step {}",
                         uint64_t{fence_.generation}, shard_.range().size(), uint64_t{step()}));
    return;
  }
  if (!coordinator_.answered()) return;
  while (const auto request = loading_->NextRequest()) {
    pb::Message message = fence_.Stamp();
    *message.mutable_fetch() = request->extent;
    coordinator_.Send(message);
  }
}

Time ShardService::RunAsLead(Lead& lead, const pb::Plan& plan) {
  AnnounceHolding(/*from_scratch=*/false);
  const Time next = lead.Advance(plan, durable_);
  Obey(lead.verdict());
  return std::min(next, lead.backlog().Flush(coordinator_, fence_, env_.Now()));
}

Time ShardService::RunAsFollower(const pb::Plan& plan) {
  if (!to_lead_ && plan.open()) {
    to_lead_.emplace(env_, plan.servers(0).endpoints(), plan.spec().transport());
  }
  Obey(verdict_);
  if (!to_lead_) return kNever;
  AnnounceHolding(to_lead_->MaybeDial());
  return to_lead_->next_dial();
}

void ShardService::AnnounceHolding(bool from_scratch) {
  if (from_scratch) {
    unannounced_ = shard_.Held();
  } else if (unannounced_.empty()) {
    return;
  }
  if (shard_.complete() && !ready_) ready_ = shard_.Measure();

  pb::Message message = fence_.Stamp();
  pb::Holding& holding = *message.mutable_holding();
  holding.set_shard(index_);
  holding.set_step(Next(step()));
  for (const MicroBatch micro_batch : unannounced_) holding.add_micro_batches(micro_batch);
  unannounced_.clear();
  if (ready_) *holding.mutable_ready() = *ready_;
  if (lead_) lead_->OnHolding(LinkId::kNone, holding);
  if (to_lead_) to_lead_->Send(message);
}

void ShardService::Obey(const pb::Verdict& verdict) {
  if (verdict.step() == Next(step()) && ready_) {
    // This verdict may have overtaken the one that first ordered the snapshot.
    snapshotter_.MaybeTake(Step{verdict.snapshot_step()});
    shard_.Apply(verdict);
    ready_.reset();
  }
  // The weights go out first, so that the copy is made while the trainers compute.
  ServeWeights();
  snapshotter_.MaybeTake(Step{verdict.snapshot_step()});
}

void ShardService::ServeWeights() {
  for (auto& [link, peer] : peers_) {
    if (peer.wants <= peer.has || peer.wants > step()) continue;
    peer.has = step();
    pb::Message message = fence_.Stamp();
    message.mutable_weights()->set_step(step());
    env_.Send(link, message, shard_.arrays()[0]);
  }
}

}  // namespace paceline
