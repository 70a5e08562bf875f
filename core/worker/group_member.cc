#include "core/worker/group_member.h"

#include <algorithm>
#include <utility>

#include "core/model/agenda.h"
#include "core/model/declaration.h"

namespace paceline {

GroupMember::GroupMember(Environment& env, CoordinatorLink& coordinator, Aggregator& gradients,
                         FirstWeights& first_weights, Holders* servers)
    : env_(env),
      coordinator_(coordinator),
      gradients_(gradients),
      first_weights_(first_weights),
      servers_(servers),
      fence_(coordinator.fence()) {}

GroupMember::Weights GroupMember::FollowPlan(const pb::Plan& plan) {
  if (!plan.open()) return Weights::kSame;  // A new coordinator has yet to hear from the servers.
  const pb::WorkerGroup& group = plan.group();
  if (group.number() > announced_) {
    announced_ = group.number();
    stage_ = Stage::kAnnounced;
    session_.reset();
  }
  if (group.number() < announced_ || !group.open() || stage_ != Stage::kAnnounced) {
    return Weights::kSame;
  }
  stage_ = Stage::kOpen;
  const std::optional<uint32_t> rank = Rank();
  // Replicas take long to start again, so those that have been left behind do so at once.
  if (!rank && plan.declaration().replicated()) lost_ = true;
  return rank ? Enter(*rank) : Weights::kSame;
}

GroupMember::Weights GroupMember::Enter(uint32_t rank) {
  const pb::WorkerGroup& group = plan().group();
  const bool donor = rank < group.donors();
  if (donor ? holder() == nullptr : group.donors() == 0 && !plan().has_origin()) {
    stage_ = Stage::kQuit;
    return Weights::kSame;
  }

  const ChunkMap map = MapToGroup(plan());
  Weights weights = Weights::kSame;
  if (!donor) {
    const bool ahead = holder_ && holder_->shard().step() > group.decision().step();
    weights = ahead ? Weights::kEarlier : Weights::kReplaced;
    gradients_.Abandon();
    holder_.emplace(env_, plan(), map[rank].share, group.decision(), Step{group.checkpoint_step()},
                    first_weights_.Take(plan()));
    lost_ = false;
  }
  entered_ = group.number();
  holder_->Join(group, map[rank]);
  first_held_ = map[rank].held;
  target_ = map[rank].target;
  session_.emplace(env_, fence_.Within(entered_), plan(), map, rank, *holder_,
                   coordinator_.dialer(), servers_ != nullptr ? servers_->leader() : nullptr);
  return weights;
}

void GroupMember::OnDecision(const pb::Message& message) {
  if (session_ && session_->fence().Admits(message)) session_->OnDecision(message.decision());
}

void GroupMember::Apply() {
  if (holder() == nullptr) return;
  holder_->shard().FinishCall();
  holder_->Advance();
  if (session_) session_->fetcher().Advance();
  // The end of a loop may be the end of the program, and of the optimizer's state in it.
  if (holder_->step() == LastStep(plan())) holder_->optimizer().State();
}

bool GroupMember::FetchWeights() {
  if (session_) session_->fetcher().Advance();
  return holder_->shard().stale().empty();
}

// Gradients on devices may be gone, so what has been pushed of them must not be said again.
void GroupMember::Quit() {
  gradients_.Abandon();
  if (session_) stage_ = Stage::kQuit;
  session_.reset();
}

void GroupMember::LoseState() {
  lost_ = true;
  Quit();
}

bool GroupMember::Admits(LinkId link, const pb::Message& message) const {
  if (coordinator_.dialer().Owns(link)) return fence_.Admits(message);
  return session_ && session_->fence().Admits(message);
}

Slice GroupMember::Place(LinkId link, const pb::Message& message, size_t bytes) {
  const bool for_session = message.has_fetched() || !coordinator_.dialer().Owns(link);
  return session_ && for_session ? session_->Place(link, message, bytes) : Slice();
}

void GroupMember::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (message.has_fetched() || !coordinator_.dialer().Owns(link)) {
    if (session_) session_->OnMessage(link, message, std::move(payload));
  } else if (holder_ && (message.has_fetch() || message.has_upload())) {
    holder_->snapshotter().OnRequest(link, fence_, message);
  } else if (holder_ && message.has_durable() && message.group() == entered_) {
    holder_->snapshotter().OnDurable(message.durable());
  }
}

Time GroupMember::Advance(const pb::Plan& plan, Outbox& outbox) {
  Time next = session_ ? session_->Advance(plan, outbox) : kNever;
  if (holder() == nullptr) return next;
  holder_->snapshotter().AdvanceUpload();
  if (holder_->has_work()) next = env_.Now();
  // Between two groups, any member may be the last to have the ledger's lines.
  if ((session_ && !session_->is_first()) || holder_->shard().lacks_rows()) return next;
  return std::min(
      next, holder_->backlog().Flush(coordinator_.dialer(), fence_.Within(entered_), env_.Now()));
}

void GroupMember::ServeRows(Trainer& trainer) {
  if (!holder_ || !holder_->loaded() || holder_->shard().lacks_rows()) return;
  if (Pending()) return;  // The rows are updated last.
  if (const std::optional<RowRequest> request = trainer.process().TakeLookup()) {
    holder_->shard().Read(request->lookup, request->out.floats());
    trainer.process().OnFound();
  }
}

std::optional<Step> GroupMember::step() const {
  const bool whole = session_ && holder_->step() == newest() && holder_->shard().stale().empty() &&
                     !holder_->shard().lacks_rows();
  return whole ? std::optional(newest()) : std::nullopt;
}

// Only Paceline's own optimizers finish the weights piece by piece.
std::optional<RangeSet> GroupMember::Pending() const {
  if (!session_ || holder() == nullptr) return std::nullopt;
  const Shard& shard = holder_->shard();
  const bool is_updating = shard.applying() && Next(shard.step()) == newest() &&
                           !HasOwnOptimizer(shard.declaration()) && shard.stale().empty() &&
                           shard.held().Contains(shard.range()) && !shard.lacks_rows();
  return is_updating ? std::optional(shard.Unapplied()) : std::nullopt;
}

std::string GroupMember::Awaited() const {
  if (!session_) return "it has yet to be let in among the workers that all-reduce";
  std::string awaited = session_->members().Awaited();
  const bool copies = holder() == nullptr || holder_->behind() || holder_->shard().lacks_rows();
  return awaited.empty() && copies ? "it is copying the weights" : awaited;
}

bool GroupMember::Lacks(Step step, MicroBatch micro_batch) const {
  return session_ && holder() != nullptr && step == Next(holder_->shard().step()) &&
         holder_->shard().accumulator().result(micro_batch) == nullptr;
}

void GroupMember::FillReport(pb::Report& report) const {
  pb::GroupStatus& status = *report.mutable_group_status();
  status.set_group(stage_ == Stage::kQuit ? 0 : announced_);
  if (session_) session_->FillReport(report);
  // Rows can be copied only within one group.
  if (holder() == nullptr || holder_->shard().lacks_rows()) return;
  status.set_last_group_with_state(entered_);
  if (!session_) *status.mutable_decision() = holder_->decision();
  // Each window that it copies would otherwise be a reason for a report.
  const RangeSet& held = holder_->shard().held();
  (session_ && !held.Contains(target_) ? first_held_ : held).WriteBounds(*status.mutable_held());
  const Snapshotter& snapshotter = holder_->snapshotter();
  if (snapshotter.held() != nullptr) *report.mutable_snapshot() = snapshotter.held()->snapshot();
  *report.mutable_durable() = snapshotter.durable();
}

void GroupMember::Describe(pb::Vitals& vitals) const {
  if (session_) session_->Describe(vitals);
}

std::optional<uint32_t> GroupMember::Rank() const {
  const auto& members = plan().group().members();
  const auto self = std::ranges::find(members, coordinator_.identity().instance,
                                      &pb::WorkerGroup::Member::instance);
  return self == members.end() ? std::nullopt : std::optional<uint32_t>(self - members.begin());
}

}  // namespace paceline
