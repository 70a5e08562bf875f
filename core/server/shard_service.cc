#include "core/server/shard_service.h"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "core/commit/async_leader.h"
#include "core/commit/sync_leader.h"
#include "core/model/mode.h"
#include "core/reduce/async_reducer.h"
#include "core/reduce/sync_reducer.h"

namespace paceline {
namespace {

// This is all that the mode decides in a server.
Participant MakeParticipant(Environment& env, Fence fence, const pb::Plan& plan, bool leads,
                            const HolderSpec& self, Holder& holder, Summation& sum,
                            Fetcher& fetcher) {
  if (IsAsynchronous(plan.spec())) {
    return {env,
            fence,
            self.voter,
            holder,
            fetcher,
            std::make_unique<AsyncReducer>(env, plan.spec(), holder, self.voter),
            leads ? std::make_unique<AsyncLeader>(env, fence, plan, holder) : nullptr};
  }
  return {env,
          fence,
          self.voter,
          holder,
          fetcher,
          std::make_unique<SyncReducer>(env, holder, self, std::vector{self.share.floats}, sum,
                                        fetcher),
          leads ? std::make_unique<SyncLeader>(env, fence.To(0), plan, holder) : nullptr};
}

std::unique_ptr<Dialer> DialerTo(Environment& env, const pb::Plan& plan, const HolderSpec& self,
                                 const HolderSpec& other) {
  return std::make_unique<Dialer>(
      env, other.index == self.index ? pb::Endpoints() : other.endpoints, plan.spec().transport());
}

// Null unless the holder has to copy its chunk from another server.
std::unique_ptr<Dialer> DialerToDonor(Environment& env, const pb::Plan& plan, const ChunkMap& map,
                                      const HolderSpec& self, const Holder& holder) {
  if (map.empty() || self.serves || holder.loaded()) return nullptr;
  return DialerTo(env, plan, self, *std::ranges::find(map, self.chunk, &HolderSpec::chunk));
}

}  // namespace

ShardService::ShardService(Environment& env, Fence fence, const pb::Plan& plan, const ChunkMap& map,
                           const HolderSpec& self, Holder& holder, Dialer& coordinator)
    : env_(env),
      fence_(fence.To(self.chunk)),
      coordinator_(coordinator),
      holder_(holder),
      start_(Step{holder.decision().step()}),
      sends_ledger_(self.serves),
      to_leader_(map.empty() ? nullptr : DialerTo(env, plan, self, map[0])),
      to_donor_(DialerToDonor(env, plan, map, self, holder)),
      sum_(env, plan.spec(), holder.shard(), self.serves),
      fetcher_(env, fence_, holder, {{to_donor_.get(), to_donor_ ? self.target : RangeSet()}},
               self.target),
      participant_(MakeParticipant(env, fence_, plan, !map.empty() && self.voter == 0, self, holder,
                                   sum_, fetcher_)),
      reads_(env, fence_, holder.shard()) {
  if (to_donor_) {
    participant_.LoadFromDonor(*to_donor_, /*loaders=*/1);
  } else if (!holder.loaded()) {
    participant_.LoadFrom(coordinator, plan.origin(), plan.servers_size(), plan.origin_parts());
  }
}

void ShardService::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (message.has_fetched() || message.has_lent()) {
    participant_.OnMessage(link, message, std::move(payload));
  } else if (to_donor_ && to_donor_->Owns(link)) {
    participant_.OnAnswer(*to_donor_, message);
  } else if (to_leader_ && to_leader_->Owns(link)) {
    to_leader_->OnAnswer();
    participant_.OnDecision(message.decision());
  } else {
    participant_.OnMessage(link, message, std::move(payload));
    if (message.has_pull() && !reads_.OnPull(link, message.pull())) HangUp(link);
    if (message.has_lookup() && !reads_.OnLookup(link, message.lookup())) HangUp(link);
  }
}

void ShardService::OnClosed(LinkId link) {
  for (Dialer* dialer : {to_leader_.get(), to_donor_.get()}) {
    if (dialer != nullptr && dialer->Owns(link)) dialer->OnClosed();
  }
  participant_.OnClosed(link);
  reads_.OnClosed(link);
}

Time ShardService::Advance(const pb::Plan& plan) {
  const bool was_loaded = holder_.loaded();
  if (was_loaded) {
    // With copies, this service ends with its group, and a new coordinator's plan may be older.
    const uint64_t group = plan.group().number();
    if (group > group_ && (fence_.group == 0 || fence_.group == group)) {
      participant_.OnGroup(plan.group());
      group_ = group;
    }
    holder_.Advance(/*may_apply=*/reads_.SendCopies());
    reads_.ServeCalls();
    if (holder_.step() && holder_.shard().step() >= start_) reads_.Serve();
  }

  may_dial_ = may_dial_ || plan.open();
  Time next = kNever;
  for (Dialer* dialer : {to_leader_.get(), to_donor_.get()}) {
    if (dialer == nullptr || !may_dial_) continue;
    if (dialer->MaybeDial() && dialer == to_donor_.get())
      dialer->Send(participant_.Greeting(*dialer));
    next = std::min(next, dialer->next_dial());
  }
  next = std::min(next, participant_.Advance(plan, to_leader_.get()));
  for (const LinkId link : participant_.TakeFaulty()) HangUp(link);
  if (holder_.loaded() && !was_loaded && !to_donor_) {
    env_.Log(Severity::kInfo,
             fmt::format("generation {}: holding its shard of the checkpoint of step {}",
                         uint64_t{fence_.generation}, uint64_t{holder_.shard().step()}));
  }
  if (sends_ledger_)
    next = std::min(next, holder_.backlog().Flush(coordinator_, fence_, env_.Now()));
  return holder_.has_work() ? env_.Now() : next;
}

void ShardService::HangUp(LinkId link) {
  env_.Close(link);
  OnClosed(link);
}

}  // namespace paceline
