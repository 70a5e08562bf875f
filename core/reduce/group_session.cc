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
      rank_(rank),
      server_(server),
      members_(env, fence, map, plan.spec().transport(), rank),
      all_reduce_(
          MakeAllReduce(plan.declaration().resident(), env, fence, plan, map, rank, holder)),
      barrier_(fence, map.size(), rank),
      fetcher_(env, fence, holder, Sources(), map[rank].target),
      participant_(
          env, fence, rank, holder, fetcher_,
          std::make_unique<SyncReducer>(env, holder, map[rank], RunsOfLikeHolders(map),
                                        *all_reduce_, fetcher_),
          map[rank].voter == 0 ? std::make_unique<SyncLeader>(env, fence, plan, holder) : nullptr) {
  participant_.OnGroup(plan.group());
  if (holder.loaded()) return;
  barrier_.Reach({holder.shard().step(), CallPoint::kPastAll}, /*waits=*/false);
  if (plan.group().donors() > 0) {
    participant_.LoadFromDonor(members_[rank % plan.group().donors()].dialer, map.size() - 1);
  } else {
    participant_.LoadFrom(coordinator, plan.origin(), map.size());
  }
}

Slice GroupSession::Place(LinkId link, const pb::Message& message, size_t bytes) {
  const std::optional<size_t> rank = members_.Find(link);
  if (rank && message.has_mean()) return all_reduce_->Place(*rank, message.mean(), bytes);
  return participant_.Place(link, message, bytes);
}

void GroupSession::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  const std::optional<size_t> rank = members_.Find(link);
  if (rank && !message.has_fetched() && !message.has_lent()) {
    participant_.OnAnswer(members_[*rank].dialer, message);
    if (message.has_mean()) all_reduce_->OnMean(*rank, message.mean(), std::move(payload));
    return;
  }
  if (message.has_greeting()) all_reduce_->AddReceiver(link, message.greeting().rank());
  if (message.has_reached()) barrier_.OnReached(message.reached());
  participant_.OnMessage(link, message, std::move(payload));
}

bool GroupSession::OnClosed(LinkId link) {
  if (const std::optional<size_t> rank = members_.Find(link)) {
    members_.OnClosed(*rank);
    return true;
  }
  participant_.OnClosed(link);
  all_reduce_->OnClosed(link);
  return false;
}

Time GroupSession::Advance(const pb::Plan& plan, Outbox& outbox) {
  const Time dial = members_.Advance(outbox, [&](size_t rank, bool is_new_link) {
    barrier_.Tell(rank, members_[rank].dialer, is_new_link);
    if (is_new_link) members_[rank].dialer.Send(participant_.Greeting(members_[rank].dialer));
  });
  const Time next = participant_.Advance(plan, &leader());
  for (const LinkId link : participant_.TakeFaulty()) {
    env_.Close(link);
    OnClosed(link);
  }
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

// Each member begins after its own chunk, which spreads the requests evenly.
std::vector<Fetcher::Source> GroupSession::Sources() {
  std::vector<Fetcher::Source> sources(members_.size());
  const size_t next = members_[rank_].holder.chunk + 1;
  for (size_t rank = 0; rank < sources.size(); ++rank) {
    HolderLinks::Link& member = members_[rank];
    sources[(member.holder.chunk + sources.size() - next) % sources.size()] = {&member.dialer,
                                                                               member.holder.held};
  }
  return sources;
}

}  // namespace paceline
