#include "core/reduce/participant.h"

#include <utility>

namespace paceline {

Participant::Participant(Environment& env, Fence fence, Holder& holder,
                         std::unique_ptr<Reducer> reducer, std::unique_ptr<Leader> leader)
    : env_(env),
      fence_(fence),
      holder_(holder),
      reducer_(std::move(reducer)),
      leader_(std::move(leader)) {}

Participant::~Participant() {
  for (const LinkId link : callers_) env_.Close(link);
}

void Participant::LoadFrom(Dialer& source, const pb::Snapshot& snapshot, size_t loaders) {
  source_ = &source;
  loader_.emplace(env_, holder_.shard(), snapshot, loaders);
}

Slice Participant::Place(LinkId link, const pb::Message& message, size_t bytes) {
  if (message.has_fetched()) {
    return loader_ && source_->Owns(link) ? loader_->download().Place(message.fetched(), bytes)
                                          : Slice();
  }
  if (!message.has_push() && !message.has_part()) return {};
  callers_.insert(link);
  return reducer_->Place(link, message, bytes);
}

void Participant::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (message.has_fetched()) {
    if (!loader_ || !source_->Owns(link)) return;
    return loader_->download().OnFetched(message.fetched(), std::move(payload));
  }
  callers_.insert(link);
  if (message.has_push() || message.has_part()) {
    reducer_->OnMessage(link, message, std::move(payload));
  } else if (leader_) {
    leader_->OnMessage(link, message);
  }
}

void Participant::OnClosed(LinkId link) {
  if (leader_) leader_->OnClosed(link);
  reducer_->OnClosed(link);
  callers_.erase(link);
}

void Participant::OnGroup(const pb::WorkerGroup& group) {
  if (leader_) leader_->OnGroup(group);
}

Time Participant::Advance(const pb::Plan& plan, Dialer* to_leader) {
  if (loader_ && loader_->Advance(*source_, fence_)) {
    holder_.OnLoaded(plan, loader_->own_state());
    loader_.reset();
  }
  if (holder_.loaded()) reducer_->Advance();

  if (to_leader != nullptr && to_leader->open()) {
    if (std::optional<pb::Vote> vote = reducer_->Vote(to_leader->link())) {
      pb::Message message = fence_.Stamp();
      *message.mutable_vote() = *std::move(vote);
      to_leader->Send(message);
    }
  }
  const Time next = leads() ? leader_->Advance(plan, !holder_.backlog().full()) : kNever;
  return holder_.loaded() && holder_.PrepareSnapshot() ? env_.Now() : next;
}

void Participant::FillReport(pb::Report& report) const {
  if (leads()) leader_->FillReport(report);
  if (!reducer_->failure().empty()) report.set_failure(reducer_->failure());
}

void Participant::Describe(pb::Vitals& vitals) const {
  if (leads()) leader_->DescribeNow(vitals);
}

}  // namespace paceline
