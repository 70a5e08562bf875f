#include "core/reduce/group_session.h"

#include <algorithm>
#include <utility>

#include "core/commit/sync_leader.h"
#include "core/reduce/sync_reducer.h"

namespace paceline {
namespace {

template <typename... Arguments>
std::unique_ptr<AllReduce> MakeAllReduce(bool on_devices, Arguments&... arguments) {
  if (on_devices) return std::make_unique<DeviceAllReduce>(arguments...);
  return std::make_unique<AllReduce>(arguments...);
}

}  // namespace

GroupSession::GroupSession(Environment& env, Fence fence, const pb::Plan& plan, const ChunkMap& map,
                           uint32_t rank, Holder& holder, Dialer& coordinator, Dialer* server)
    : env_(env),
      fence_(fence),
      timeouts_(plan.spec()),
      start_(Step{plan.group().decision().step()}),
      holder_(holder),
      server_(server),
      members_(env, fence, map, plan.spec().transport(), rank),
      all_reduce_(
          MakeAllReduce(plan.declaration().resident(), env, fence, plan, map, rank, holder)),
      participant_(
          env, fence, holder, std::make_unique<SyncReducer>(env, holder, map[rank], *all_reduce_),
          map[rank].voter == 0 ? std::make_unique<SyncLeader>(env, fence, plan, holder) : nullptr) {
  participant_.OnGroup(plan.group());
  if (holder.loaded()) return;
  if (plan.group().donors() > 0) {
    donor_ = rank % plan.group().donors();
  } else {
    participant_.LoadFrom(coordinator, plan.origin(), map.size());
  }
}

Slice GroupSession::Place(LinkId link, const pb::Message& message, size_t bytes) {
  const std::optional<size_t> rank = members_.Find(link);
  if (rank && !message.has_fetched()) return all_reduce_->Place(*rank, message.mean(), bytes);
  return participant_.Place(link, message, bytes);
}

void GroupSession::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  const std::optional<size_t> rank = members_.Find(link);
  if (rank && !message.has_fetched()) return OnAnswer(*rank, message, std::move(payload));
  participant_.OnMessage(link, message, std::move(payload));
  OnRequest(link, message);
}

bool GroupSession::OnClosed(LinkId link) {
  if (const std::optional<size_t> rank = members_.Find(link)) {
    members_.OnClosed(*rank);
    return true;
  }
  participant_.OnClosed(link);
  all_reduce_->OnClosed(link);
  newcomers_.erase(link);
  return false;
}

Time GroupSession::Advance(const pb::Plan& plan, Outbox& outbox) {
  const Time dial = members_.Advance(outbox, [&](size_t rank, bool is_new_link) {
    if (is_new_link) Greet(rank);
  });
  const Time next = participant_.Advance(plan, &leader());
  for (const LinkId link : participant_.TakeFaulty()) {
    env_.Close(link);
    OnClosed(link);
  }
  ServeNewcomers();
  return std::min(dial, next);
}

void GroupSession::FillReport(pb::Report& report) const {
  participant_.FillReport(report);
  for (uint32_t rank = 0; rank < members_.size(); ++rank) {
    const HolderLinks::Link& member = members_[rank];
    if (!member.dialer.answered() && env_.Now() > member.heard + timeouts_.silence) {
      report.mutable_group_status()->add_unreached(rank);
    }
  }
}

void GroupSession::OnAnswer(size_t rank, const pb::Message& message, Slice payload) {
  members_[rank].dialer.OnAnswer();
  if (message.has_mean()) all_reduce_->OnMean(rank, message.mean(), std::move(payload));
  if (message.has_snapshot() && donor_ == rank && message.snapshot().step() == start_ &&
      Validate(message.snapshot(), holder_.shard().declaration()).ok()) {
    participant_.LoadFrom(members_[rank].dialer, message.snapshot(), members_.size() - 1);
    donor_.reset();
  }
}

void GroupSession::OnRequest(LinkId link, const pb::Message& message) {
  if (message.has_greeting()) {
    all_reduce_->AddReceiver(link);
    if (message.greeting().wants_snapshot()) newcomers_.insert(link);
    pb::Message reply = fence_.Stamp();
    reply.mutable_greeting();
    env_.Send(link, reply);
  } else if (message.has_fetch() && snapshot_ && snapshot_->whole()) {
    snapshot_->Serve(link, fence_, message.fetch());
  }
}

void GroupSession::Greet(size_t rank) {
  pb::Message message = fence_.Stamp();
  message.mutable_greeting()->set_wants_snapshot(donor_ == rank);
  members_[rank].dialer.Send(message);
}

// The snapshot copies nothing, because no step is committed until the newcomer is ready for it.
void GroupSession::ServeNewcomers() {
  if (holder_.decision().step() > start_) return snapshot_.reset();
  if (newcomers_.empty() || !holder_.loaded() || holder_.shard().step() < start_) return;
  if (!snapshot_) {
    std::optional<Slice> own_state = holder_.optimizer().State();
    if (!own_state) return;
    snapshot_.emplace(env_, holder_.shard(), *std::move(own_state));
  }
  if (!snapshot_->Complete()) return;
  pb::Message message = fence_.Stamp();
  *message.mutable_snapshot() = snapshot_->snapshot();
  for (const LinkId link : std::exchange(newcomers_, {})) env_.Send(link, message);
}

}  // namespace paceline
