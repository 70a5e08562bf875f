#include "core/commit/holder.h"

#include <algorithm>
#include <utility>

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
  if (!snapshotter_.Settle() || !step()) return false;
  if (!snapshotter_.Owes(decision_)) return true;
  const SnapshotScope& scope = snapshotter_.scope();
  // The leader will see that the snapshot is missing, and order another.
  if (scope.rest && optimizer_->position() == pb::POSITION_WITHIN_STEP) return true;
  const std::optional<Slice> saved = scope.rest ? optimizer_->State() : Slice();
  if (!saved) return false;
  auto pieces = shard_.own_states().Find(shard_.layout().OwnTensorsIn(scope.own_states));
  if (!pieces) return false;
  pieces->push_back(*saved);
  snapshotter_.Begin(*std::move(pieces));
  return snapshotter_.Settle();
}

// What is not records is left for a replica to refuse.
Slice Holder::TakeOwnStates(const Slice& loaded) {
  const auto records = ReadRecords(loaded, shard_.layout(), /*arrays=*/0);
  if (!records.ok()) return loaded;
  Slice rest;
  for (const TensorRecord& record : *records) {
    if (record.tensor == kNoTensor) {
      rest = record.whole;
    } else if (shard_.held().Contains(shard_.layout().tensors()[record.tensor])) {
      shard_.own_states().Add(record.tensor, record.whole);
    }
  }
  return rest;
}

void Holder::DropPrepared() {
  prepared_.reset();
  optimizer_->SetPrepared(false);
}

}  // namespace paceline
