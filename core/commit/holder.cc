#include "core/commit/holder.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/commit/decision.h"

namespace paceline {

Holder::Holder(Environment& env, const pb::Plan& plan, const Share& share, pb::Decision start,
               Step checkpoint, const Slice& first_weights)
    : env_(env),
      shard_(env, plan, share, Step{start.step()}, first_weights),
      snapshotter_(env, plan, shard_, checkpoint),
      decision_(std::move(start)) {}

void Holder::OnLoaded(const pb::Plan& plan, Slice own_state) {
  loaded_ = has_work_ = true;
  if (!shard_.share().in_worker) return;
  if (plan.group().floats() > shard_.layout().stateful().end) own_state = TakeOwnStates(own_state);
  optimizer_ = OptimizerSite::Make(env_, plan, shard_.optimizer_buffer(), std::move(own_state));
}

void Holder::Join(const pb::WorkerGroup& group, const HolderSpec& self) {
  shard_.HoldOnly(self.held);
  snapshotter_.SetScope(self.saved);
  RecordDecision(group.decision());
  pb::Durable durable;
  durable.set_checkpoint_step(group.checkpoint_step());
  snapshotter_.OnDurable(durable);
  // The coordinator has cut the ledger to the group's start, whatever it said was durable before.
  snapshotter_.durable().set_ledger_step(shard_.share().may_lead ? group.decision().step() : 0);
}

void Holder::StartBehind() {
  shard_.Expect({}, shard_.range());
  behind_ = true;
}

void Holder::RestartStep(const Stripes& chunk) {
  DropPrepared();
  shard_.AccumulateOnly(chunk);
}

void Holder::Prepare(Update update, Recorder record) {
  prepared_ = std::move(update);
  record_ = std::move(record);
  optimizer_->SetPrepared(true);
}

void Holder::RecordDecision(const pb::Decision& decision) {
  if (!Supersedes(decision, decision_)) return;
  if (decision.step() > decision_.step()) {
    if (!prepared_) return;
    if (decision.step() != shard_.step() + std::max<uint64_t>(prepared_->batches.size(), 1)) return;
    if (shard_.share().may_lead) record_(decision, backlog_);
    prepared_->decision = decision;
    has_work_ = true;
  }
  decision_ = decision;
}

void Holder::Advance(bool may_apply) {
  backlog_.DropThrough(Step{snapshotter_.durable().ledger_step()});
  has_work_ = false;
  if (!shard_.applying() && !TakeSnapshot()) return;
  if (decision_.step() == shard_.step() || !may_apply || shard_.calling()) return;

  const std::optional<Applied> applied = shard_.Apply(*prepared_);
  if (!applied) return;
  if (applied->rest) optimizer_->Apply(*applied->rest);
  DropPrepared();
  has_work_ = snapshotter_.Owes(decision_);
}

std::optional<Step> Holder::step() const {
  const bool settled =
      loaded_ && !shard_.applying() && !shard_.discarding() && optimizer_->settled();
  return settled ? std::optional(shard_.step()) : std::nullopt;
}

bool Holder::TakeSnapshot() {
  if (!snapshotter_.Settle()) return false;
  FollowLateSave();
  if (!step()) return false;
  if (!snapshotter_.Owes(decision_)) return true;
  const SnapshotScope& scope = snapshotter_.scope();
  const RangeSet weights = on_devices() ? snapshotter_.late_weights() : RangeSet();
  const bool needs_trainer = scope.rest || !weights.empty();
  // The leader will see that the snapshot is missing, and order another.
  if (needs_trainer && optimizer_->position() == pb::POSITION_WITHIN_STEP &&
      !optimizer_->late_save().Has(shard_.step())) {
    return true;
  }

  std::vector<Slice> saved;
  bool late = false;
  if (needs_trainer && on_devices()) {
    std::string share = DescribeShare(shard_.layout(), weights, shard_.frozen(), scope.rest);
    const std::optional<Slice> whole = optimizer_->StateAtHand();
    late = !whole;
    if (whole) {
      optimizer_->late_save().Cancel();
      saved = CutShare(*whole, share);
    } else if (!optimizer_->Capture(shard_.step(), std::move(share))) {
      return false;
    }
  } else if (needs_trainer) {
    const std::optional<Slice> whole = optimizer_->State();
    if (!whole) return false;
    saved = {*whole};
  }
  auto pieces = shard_.own_states().Find(shard_.layout().OwnTensorsIn(scope.own_states));
  if (!pieces) return false;
  pieces->insert(pieces->end(), saved.begin(), saved.end());
  snapshotter_.Begin(*std::move(pieces), late);
  if (!snapshotter_.Settle()) return false;
  FollowLateSave();
  return true;
}

// The death of a trainer on a device ends the group, and the leader then orders another snapshot.
void Holder::FollowLateSave() {
  LateSave& late = optimizer_->late_save();
  const std::optional<Step> step = snapshotter_.awaited();
  if (!step) {
    if (!snapshotter_.Owes(decision_)) late.Cancel();
  } else if (const auto records = late.Take(*step)) {
    snapshotter_.Supply(*records);
  } else if (!late.Has(*step)) {
    snapshotter_.Abandon();
  }
}

// What is not records is left for a replica to refuse.
Slice Holder::TakeOwnStates(const Slice& loaded) {
  const auto records = ReadRecords(loaded, shard_.layout(), /*arrays=*/0);
  if (!records.ok()) return loaded;
  Range rest;  // In bytes. Its records are side by side.
  uint64_t end = 0;
  for (const TensorRecord& record : *records) {
    const uint64_t begin = std::exchange(end, end + record.whole.size());
    if (record.tensor == kNoTensor || record.array == kStorageArray) {
      rest = {rest.empty() ? begin : rest.begin, end};
    } else if (shard_.held().Contains(shard_.layout().tensors()[record.tensor])) {
      shard_.own_states().Add(record.tensor, record.whole);
    }
  }
  return rest.empty() ? Slice() : loaded.Sub(rest.begin, rest.size());
}

void Holder::DropPrepared() {
  prepared_.reset();
  optimizer_->SetPrepared(false);
}

}  // namespace paceline
