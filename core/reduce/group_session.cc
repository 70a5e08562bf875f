#include "core/reduce/group_session.h"

#include <algorithm>
#include <utility>

#include "core/commit/sync_leader.h"
#include "core/membership/prober.h"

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
      holder_(holder),
      server_(server),
      links_(env, fence, plan, map, rank),
      all_reduce_(
          MakeAllReduce(plan.declaration().resident(), env, fence, plan, map, rank, holder)),
      barrier_(fence, map.size(), rank),
      fetcher_(env, fence, holder, links_.Sources(), map[rank].target),
      participant_(
          env, fence, rank, holder, fetcher_, MakeReducer(map),
          map[rank].voter == 0 ? std::make_unique<SyncLeader>(env, fence, plan, holder) : nullptr),
      opened_(env.Now()) {
  if (const auto& place = map[rank].place; place && !place->relayed_columns.empty()) {
    relay_.emplace(env, plan, place->relayed).Advance(Next(Step{holder.decision().step()}));
  }
  for (const HolderSpec& member : map) {
    if (member.place && member.place->briefer == rank) briefed_.insert(member.rank);
  }
  if (!briefed_.empty()) briefer_.emplace(env, fence, plan, holder.shard());
  if (rank == 0) hub_.emplace(env, fence, map.size());
  if (std::cmp_less(rank, kTimingMembers) && map.size() > 1) timer_.emplace();

  participant_.OnGroup(plan.group());
  if (holder.loaded()) return;
  barrier_.Reach({holder.shard().step(), CallPoint::kPastAll});
  if (plan.group().donors() > 0) {
    participant_.LoadFromDonor(links_.donor(), map.size() - 1);
  } else {
    participant_.LoadFrom(coordinator, plan.origin(), map.size());
  }
}

std::unique_ptr<Reducer> GroupSession::MakeReducer(const ChunkMap& map) {
  auto reducer = std::make_unique<SyncReducer>(env_, holder_, map[rank_], RunsOfLikeHolders(map),
                                               *all_reduce_, fetcher_);
  reducer_ = reducer.get();
  return reducer;
}

Slice GroupSession::Place(LinkId link, const pb::Message& message, size_t bytes) {
  if (message.has_mean()) {
    return members().Find(link) ? all_reduce_->Place(message.mean(), bytes) : Slice();
  }
  if (message.for_relay()) return relay_ ? relay_->Place(link, message, bytes) : Slice();
  return participant_.Place(link, message, bytes);
}

void GroupSession::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  const std::optional<size_t> peer = members().Find(link);
  if (peer && !message.has_fetched() && !message.has_lent()) {
    return OnAnswer(links_.peers()[*peer], message, std::move(payload));
  }
  OnCall(link, message, std::move(payload));
}

void GroupSession::OnAnswer(HolderLinks::Link& from, const pb::Message& message, Slice payload) {
  participant_.OnAnswer(from.dialer, message);
  if (message.has_mean()) {
    all_reduce_->OnMean(message.mean(), std::move(payload));
  } else if (message.has_reached()) {
    barrier_.OnAllReached(CallPoint::Of(message.reached()));
  } else if (message.has_push() || message.has_part()) {
    participant_.OnMessage(from.dialer.link(), message, std::move(payload));
  }
}

void GroupSession::OnCall(LinkId link, const pb::Message& message, Slice payload) {
  if (message.for_relay()) {
    if (!relay_ || !relay_->Receive(link, message, std::move(payload))) HangUp(link);
    return;
  }
  if (const pb::Greeting& greeting = message.greeting(); message.has_greeting()) {
    all_reduce_->AddReceiver(link, greeting.rank());
    if (briefer_ && briefed_.contains(greeting.rank())) briefer_->Add(link);
  }
  if (message.has_reached() && hub_) hub_->OnReached(link, message.reached());
  participant_.OnMessage(link, message, std::move(payload));
}

bool GroupSession::OnClosed(LinkId link) {
  participant_.OnClosed(link);
  if (const std::optional<size_t> peer = members().Find(link)) {
    links_.peers().OnClosed(*peer);
    return true;
  }
  all_reduce_->OnClosed(link);
  if (relay_) relay_->OnClosed(link);
  if (briefer_) briefer_->OnClosed(link);
  return false;
}

void GroupSession::HangUp(LinkId link) {
  env_.Close(link);
  OnClosed(link);
}

Time GroupSession::Advance(const pb::Plan& plan, Outbox& outbox) {
  const Step open_step = Next(Step{holder_.decision().step()});
  Time next = links_.peers().Advance(outbox, [&](size_t peer, bool is_new_link) {
    Dialer& dialer = links_.peers()[peer].dialer;
    if (is_new_link) dialer.Send(participant_.Greeting(dialer));
    if (peer == 0) barrier_.Tell(dialer, is_new_link);
  });
  if (hub_) hub_->Advance();
  if (relay_) {
    next = std::min(next, relay_->Advance(open_step));
    links_.Deliver(relay_->outbox());
  }
  next = std::min({next, participant_.Advance(plan, &leader()), WatchStep(open_step)});
  if (briefer_) briefer_->Advance(open_step, reducer_->HasAllOf(open_step));
  all_reduce_->Forward();
  for (const LinkId link : participant_.TakeFaulty()) HangUp(link);
  return next;
}

Time GroupSession::WatchStep(Step open_step) {
  if (!timer_) return kNever;
  const Time now = env_.Now();
  if (const Step before = std::exchange(timed_step_, open_step); before != open_step) {
    const Duration took = now - std::exchange(opened_, now);
    if (before > 0) timer_->Add(took);
  }
  const Time late_at = opened_ + timer_->patience();
  if (now < late_at) return late_at;
  late_step_ = open_step;
  return kNever;
}

void GroupSession::FillReport(pb::Report& report) const {
  participant_.FillReport(report);
  pb::GroupStatus& status = *report.mutable_group_status();
  status.set_late_step(late_step_);
  for (size_t i = 0; i < members().size(); ++i) {
    const HolderLinks::Link& peer = members()[i];
    if (!peer.dialer.answered() && env_.Now() > peer.heard + timeouts_.silence) {
      status.add_unreached(peer.holder.rank);
    }
  }
}

}  // namespace paceline
