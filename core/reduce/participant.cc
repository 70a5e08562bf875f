#include "core/reduce/participant.h"

#include <algorithm>
#include <utility>

#include "core/model/declaration.h"

namespace paceline {

Participant::Participant(Environment& env, Fence fence, uint32_t rank, Holder& holder,
                         Fetcher& fetcher, std::unique_ptr<Reducer> reducer,
                         std::unique_ptr<Leader> leader)
    : env_(env),
      fence_(fence),
      rank_(rank),
      holder_(holder),
      fetcher_(fetcher),
      donor_(env, fence, holder),
      reducer_(std::move(reducer)),
      leader_(std::move(leader)) {}

Participant::~Participant() {
  for (const LinkId link : callers_) env_.Close(link);
}

void Participant::LoadFrom(Dialer& source, const pb::Snapshot& snapshot, size_t loaders,
                           const StoredParts& parts) {
  source_ = &source;
  loader_.emplace(env_, holder_.shard(), snapshot, loaders, parts);
}

void Participant::LoadFromDonor(Dialer& donor, size_t loaders) {
  source_ = &donor;
  loaders_ = loaders;
  has_donor_ = true;
  const Shard& shard = holder_.shard();
  if (CanCatchUp(shard.declaration())) holder_.StartBehind();
  // A replica follows every step, and may read rows in any.
  rows_may_lag_ = !(shard.share().in_worker && shard.declaration().replicated());
}

pb::Message Participant::Greeting(const Dialer& to) const {
  pb::Message message = fence_.Stamp();
  message.mutable_greeting()->set_wants_snapshot(AwaitsSnapshotOf(to));
  message.mutable_greeting()->set_rank(rank_);
  message.mutable_greeting()->set_has_state(holder_.loaded() && !loader_);
  return message;
}

void Participant::OnAnswer(Dialer& from, const pb::Message& message) {
  from.OnAnswer();
  if (message.has_snapshot() && AwaitsSnapshotOf(from) &&
      message.snapshot().step() == holder_.shard().step() &&
      Validate(message.snapshot(), holder_.shard().declaration()).ok()) {
    LoadFrom(from, message.snapshot(), loaders_);
  }
}

Slice Participant::Place(LinkId link, const pb::Message& message, size_t bytes) {
  if (message.has_lent()) return fetcher_.Place(link, message.lent(), bytes);
  if (message.has_fetched()) {
    return loader_ && source_->Owns(link) ? loader_->download().Place(message.fetched(), bytes)
                                          : Slice();
  }
  if (!message.has_push() && !message.has_part()) return {};
  callers_.insert(link);
  return reducer_->Place(link, message, bytes);
}

void Participant::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (message.has_lent()) return fetcher_.OnLent(link, message.lent(), std::move(payload));
  if (message.has_fetched()) {
    if (!loader_ || !source_->Owns(link)) return;
    return loader_->download().OnFetched(message.fetched(), std::move(payload));
  }
  callers_.insert(link);
  if (message.has_push() || message.has_part()) {
    reducer_->OnMessage(link, message, std::move(payload));
    return;
  }
  donor_.OnMessage(link, message);
  if (leader_) leader_->OnMessage(link, message);
}

void Participant::OnClosed(LinkId link) {
  if (leader_) leader_->OnClosed(link);
  reducer_->OnClosed(link);
  donor_.OnClosed(link);
  callers_.erase(link);
}

void Participant::OnGroup(const pb::WorkerGroup& group) {
  if (leader_) leader_->OnGroup(group);
}

Time Participant::Advance(const pb::Plan& plan, Dialer* to_leader) {
  fetcher_.SetPaused(plan.pause() != 0);
  if (loader_) Load(plan);
  const bool replays = holder_.shard().row_log().Replay(env_.loop_bytes());
  if (holder_.loaded()) {
    fetcher_.Advance();
    reducer_->Advance();
    fetcher_.Advance();  // The reducer may have dropped a step that the last group left open.
    donor_.Advance();
  }

  Time next = kNever;
  if (to_leader != nullptr && to_leader->open()) {
    if (std::optional<pb::Vote> vote = reducer_->Vote(to_leader->link())) {
      pb::Message message = fence_.To(0).Stamp();  // The leader is with the first chunk.
      *message.mutable_vote() = *std::move(vote);
      to_leader->Send(message);
    }
    next = reducer_->next_vote();
  }
  if (leads()) next = std::min(next, leader_->Advance(plan, !holder_.backlog().full()));
  return (holder_.loaded() && holder_.PrepareSnapshot()) || replays ? env_.Now() : next;
}

void Participant::Load(const pb::Plan& plan) {
  const bool whole = loader_->Advance(*source_, fence_);
  if (!holder_.loaded() && (whole || (rows_may_lag_ && loader_->has_all_but_rows()))) {
    holder_.OnLoaded(plan, loader_->own_state());
    holder_.shard().row_log().BeginCopy();
  }
  if (!whole) return;
  holder_.shard().row_log().EndCopy();
  loader_.reset();
  if (has_donor_) source_->Send(Greeting(*source_));
}

void Participant::FillReport(pb::Report& report) const {
  if (leads()) leader_->FillReport(report);
  if (!reducer_->failure().empty()) report.set_failure(reducer_->failure());
}

void Participant::Describe(pb::Vitals& vitals) const {
  if (leads()) leader_->DescribeNow(vitals);
}

}  // namespace paceline
