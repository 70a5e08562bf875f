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

pb::Decision DecisionAt(const pb::Snapshot& checkpoint) {
  pb::Decision decision;
  decision.set_step(checkpoint.step());
  decision.set_snapshot_step(checkpoint.step());
  return decision;
}

// This is all that the mode decides in a server.
Participant MakeParticipant(Environment& env, Fence fence, const pb::Plan& plan,
                            const HolderSpec& self, Holder& holder, Summation& sum) {
  const bool leads = self.voter == 0;
  if (IsAsynchronous(plan.spec())) {
    return {env, fence, holder,
            std::make_unique<AsyncReducer>(env, plan.spec(), holder, self.voter),
            leads ? std::make_unique<AsyncLeader>(env, fence, plan, holder) : nullptr};
  }
  return {env, fence, holder, std::make_unique<SyncReducer>(env, holder, self, sum),
          leads ? std::make_unique<SyncLeader>(env, fence, plan, holder) : nullptr};
}

}  // namespace

ShardService::ShardService(Environment& env, Fence fence, const pb::Plan& plan,
                           const HolderSpec& self, Dialer& coordinator)
    : env_(env),
      fence_(fence),
      coordinator_(coordinator),
      holder_(env, plan, self.share, DecisionAt(plan.origin()), Step{plan.origin().step()}),
      sum_(env, plan.spec(), holder_.shard()),
      participant_(MakeParticipant(env, fence, plan, self, holder_, sum_)),
      reads_(env, fence, holder_.shard()) {
  participant_.LoadFrom(coordinator, plan.origin(), plan.servers_size());
}

void ShardService::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (coordinator_.Owns(link) && !message.has_fetched()) {
    if (message.has_fetch()) holder_.ServeSnapshot(link, fence_, message.fetch());
    if (message.has_durable()) holder_.snapshotter().OnDurable(message.durable());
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
  if (to_leader_ && to_leader_->Owns(link)) to_leader_->OnClosed();
  participant_.OnClosed(link);
  reads_.OnClosed(link);
}

Time ShardService::Advance(const pb::Plan& plan) {
  const bool was_loaded = holder_.loaded();
  if (was_loaded) {
    if (plan.group().number() > group_) participant_.OnGroup(plan.group());
    group_ = std::max(group_, plan.group().number());
    holder_.Advance(/*may_apply=*/reads_.SendCopies());
    reads_.ServeCalls();
    if (holder_.step()) {
      reads_.Serve();
      env_.meter().OnStep(step());
    }
  }

  if (!to_leader_ && plan.open()) {
    const bool leads = holder_.shard().share().may_lead;
    to_leader_.emplace(env_, leads ? pb::Endpoints() : plan.servers(0).endpoints(),
                       plan.spec().transport());
  }
  if (to_leader_) to_leader_->MaybeDial();
  Time next = participant_.Advance(plan, to_leader_ ? &*to_leader_ : nullptr);
  for (const LinkId link : participant_.TakeFaulty()) HangUp(link);

  if (holder_.loaded() && !was_loaded) {
    env_.Log(Severity::kInfo,
             fmt::format("generation {}: holding its shard of the checkpoint of step {}",
                         uint64_t{fence_.generation}, uint64_t{step()}));
  }
  next = std::min(next, holder_.backlog().Flush(coordinator_, fence_, env_.Now()));
  if (to_leader_) next = std::min(next, to_leader_->next_dial());
  return holder_.has_work() ? env_.Now() : next;
}

void ShardService::FillReport(const pb::Plan& plan, pb::Report& report) const {
  report.set_ready(holder_.loaded());
  participant_.FillReport(report);
  holder_.snapshotter().FillReport(report);
  pb::GroupStatus& status = *report.mutable_group_status();
  status.set_group(group_);
  if (plan.has_group() && !plan.group().open()) *status.mutable_decision() = holder_.decision();
}

void ShardService::HangUp(LinkId link) {
  env_.Close(link);
  OnClosed(link);
}

}  // namespace paceline
