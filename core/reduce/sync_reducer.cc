#include "core/reduce/sync_reducer.h"

#include <algorithm>
#include <string>
#include <utility>

#include "core/state/state_checksums.h"

namespace paceline {
namespace {

constexpr size_t kTermsAMessage = 8;

}  // namespace

SyncReducer::SyncReducer(Environment& env, Holder& holder, const HolderSpec& self,
                         std::vector<Range> runs, Summation& summation, const Fetcher& fetcher)
    : env_(env),
      holder_(holder),
      accumulator_(holder.shard().accumulator()),
      summation_(summation),
      fetcher_(fetcher),
      chunk_(self.summed),
      sums_(self.sums()),
      runs_(std::move(runs)),
      voter_(self.voter),
      inbox_(env, holder.shard().declaration(), chunk_),
      comparing_(env) {
  Open(Next(Step{holder.decision().step()}));
}

Slice SyncReducer::Place(LinkId link, const pb::Message& message, size_t bytes) {
  const bool needless =
      started_ && message.push().step() == step_ && !accumulator_.Wants(message.push());
  return needless ? Slice() : inbox_.Place(link, message, bytes);
}

// A whole push goes to the accumulator at once, so that no copy of it is let in.
void SyncReducer::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  messages_to_skip_ -= std::min<size_t>(messages_to_skip_, 1);
  if (!inbox_.Receive(link, message, std::move(payload))) faulty_.push_back(link);
  if (started_) Collect();
}

void SyncReducer::OnDecision(const pb::Decision& decision) {
  holder_.RecordDecision(decision);
  if (decision.compare()) compared_step_ = std::max(compared_step_, Step{decision.step() + 1});
}

void SyncReducer::Advance() {
  Shard& shard = holder_.shard();
  if (!started_) {
    if (Next(shard.step()) < step_ || shard.busy()) return;
    started_ = true;
    holder_.RestartStep(chunk_);
  }
  if (step_ != Next(shard.step())) Open(Next(shard.step()));
  Collect();
  SumAhead();
  Prepare();
  Compare();
}

// Replicas may be reading the last means, until they have come to this step.
void SyncReducer::SumAhead() {
  if (accumulator_.complete() || messages_to_skip_ > 0) return;
  const std::vector<Draft> drafts = inbox_.Drafts(step_);
  // A look costs as much as there are terms, and little is new to all until many have sent more.
  messages_to_skip_ = (drafts.size() + accumulator_.pushes()) / kTermsAMessage;
  has_drafts_ = has_drafts_ || !drafts.empty();
  if (has_drafts_ && holder_.optimizer().MayPrepare()) summation_.SumAhead(step_, drafts);
}

void SyncReducer::Prepare() {
  if (!accumulator_.complete() || !holder_.optimizer().MayPrepare()) return;
  if (!holder_.prepared() && !fetcher_.done()) return;

  std::optional<Summation::Sum> sum = summation_.Advance(step_);
  if (!sum) return;
  if (sum->means) accumulator_.DropDense();
  holder_.Prepare({.means = std::move(sum->means)},
                  [&shard = holder_.shard()](const pb::Decision& decision, Backlog& ledger) {
                    ledger.Add(shard.accumulator().Record(decision));
                  });
  ready_ = std::move(sum->ready);
  has_news_ = true;
}

// The leader commits the step only with every answer in, so the state stands still meanwhile.
void SyncReducer::Compare() {
  if (compared_step_ != step_ || !ready_ || state_) return;
  if (!comparing_.busy()) {
    if (!holder_.optimizer().settled()) return;  // A trainer is still applying the last step.
    ChecksumWork work = ChecksumState(holder_.shard(), runs_);
    comparing_.Start(work.bytes, std::move(work.run));
  }
  state_ = comparing_.Take();
  has_news_ = has_news_ || state_;
}

std::optional<pb::Vote> SyncReducer::Vote(LinkId leader) {
  const Shard& shard = holder_.shard();
  const bool tells_position = shard.declaration().replicated() && shard.share().in_worker &&
                              holder_.saves_trainers() && step_ == Next(shard.step());
  const pb::Position position = tells_position ? holder_.position() : pb::POSITION_UNKNOWN;
  // The leader knows that work which it has dealt takes replicas into a step.
  const bool expected = position_ != pb::POSITION_UNKNOWN && position == pb::POSITION_WITHIN_STEP;
  if (std::exchange(position_, position) != position && position != pb::POSITION_UNKNOWN &&
      !expected) {
    has_news_ = true;
  }
  if (ready_ && ready_->lacks_rows() != shard.lacks_rows()) {
    ready_->set_lacks_rows(shard.lacks_rows());
    has_news_ = true;
  }
  if (std::exchange(told_, leader) != leader) {
    if (started_ && sums_) unannounced_ = accumulator_.Held();
  } else if (!has_news_ && env_.Now() < next_vote()) {
    return std::nullopt;
  }
  has_news_ = false;
  pb::Vote vote;
  vote.set_voter(voter_);
  vote.set_step(step_);
  for (const MicroBatch micro_batch : unannounced_) vote.add_micro_batches(micro_batch);
  unannounced_.clear();
  vote.set_position(position);
  if (tells_position) vote.set_snapshot_step(holder_.snapshotter().taken());
  if (ready_) *vote.mutable_ready() = *ready_;
  if (state_) *vote.mutable_state() = *state_;
  return vote;
}

// A worker that has applied this step may push for the next before this holder has.
void SyncReducer::Open(Step step) {
  step_ = step;
  inbox_.Expect(step, Next(step));
  ready_.reset();
  state_.reset();
  position_ = pb::POSITION_UNKNOWN;
  unannounced_.clear();
  has_news_ = has_drafts_ = false;
  messages_to_skip_ = 0;
}

void SyncReducer::Collect() {
  for (auto& [link, gradient] : inbox_.Take(step_)) {
    if (!accumulator_.Wants(gradient.push)) continue;
    const Range covered = Covered(gradient.push);
    const absl::Status added = accumulator_.Keep(std::move(gradient));
    if (added.ok()) {
      if (!sums_) continue;
      if (unannounced_.empty()) announce_at_ = env_.Now() + kTimeToBunch;
      for (uint64_t i = covered.begin; i < covered.end; ++i) {
        unannounced_.push_back(static_cast<MicroBatch>(i));
      }
    } else if (absl::IsFailedPrecondition(added)) {
      failure_ = std::string(added.message());
    } else {
      env_.Log(Severity::kWarning, "closing a link: " + std::string(added.message()));
      faulty_.push_back(link);
    }
  }
}

}  // namespace paceline
