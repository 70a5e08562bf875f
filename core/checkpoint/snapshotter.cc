#include "core/checkpoint/snapshotter.h"

#include <algorithm>
#include <utility>

#include "core/runtime/work.h"
#include "core/state/late_save.h"

namespace paceline {
namespace {

constexpr Duration kDefaultCheckpointInterval = std::chrono::seconds(300);
constexpr uint64_t kMaxStepsOfNotice = 16;
constexpr size_t kPageBytes = 4096;

}  // namespace

Snapshotter::Snapshotter(Environment& env, const pb::Plan& plan, Shard& shard, Step checkpoint)
    : env_(env),
      shard_(shard),
      trainers_weights_(TrainersWeights(shard.declaration(), shard.layout())),
      every_steps_(plan.spec().checkpoint().every_steps()),
      taken_(checkpoint),
      taken_at_(env.Now()),
      scope_{shard.range()},
      touching_(env) {
  Release();
  durable_.set_checkpoint_step(checkpoint);
  const pb::CheckpointPolicy& policy = plan.spec().checkpoint();
  if (policy.has_every_seconds()) {
    interval_ = FromSeconds(policy.every_seconds());
  } else if (every_steps_ == 0) {
    interval_ = kDefaultCheckpointInterval;
  }
}

// The leader orders again any snapshot that was under way.
void Snapshotter::SetScope(SnapshotScope scope) {
  if (scope == scope_) return;
  scope_ = std::move(scope);
  taken_ = Step{durable_.checkpoint_step()};
  outdated_ = true;
  if (!held_ || held_->whole()) Release();
}

void Snapshotter::OnDurable(const pb::Durable& durable) {
  durable_.set_ledger_step(std::max(durable_.ledger_step(), durable.ledger_step()));
  durable_.set_checkpoint_step(std::max(durable_.checkpoint_step(), durable.checkpoint_step()));
  durable_.set_wanted_step(std::max(durable_.wanted_step(), durable.wanted_step()));
  taken_ = std::max(taken_, Step{durable_.checkpoint_step()});
  MaybeRelease();
}

bool Snapshotter::IsUnderWay(const pb::Decision& decision) const {
  return decision.snapshot_step() > durable_.checkpoint_step();
}

// Steps do not wait for their turn at the disk. While a checkpoint is being written, one that falls
// due by steps is left out, and any other is put off.
bool Snapshotter::IsDue(const pb::Decision& decision, uint64_t just_committed, bool final) const {
  if (decision.step() <= durable_.checkpoint_step() || IsUnderWay(decision)) return false;
  if (final) return true;
  if (every_steps_ > 0 && decision.step() % every_steps_ < just_committed) return true;
  return touched_ == bytes_ &&
         (durable_.wanted_step() > taken_ || (just_committed > 0 && IsOverdue()));
}

bool Snapshotter::Prepare() {
  while (!held_ && touched_ < bytes_ && (touching_.busy() || IsNear())) {
    const Slice stride = memory().Sub(touched_, std::min(bytes_ - touched_, kStrideBytes));
    const std::optional<size_t> touched = touching_.Await(bytes_, [stride, from = touched_] {
      for (size_t at = 0; at < stride.size(); at += kPageBytes) stride.bytes()[at] = std::byte{};
      CountWork(stride.size());
      return from;
    });
    if (!touched) break;
    if (touched_ == *touched) touched_ += stride.size();  // Unless the memory has changed since.
    if (touched_ == bytes_) return true;
  }
  return false;
}

bool Snapshotter::Owes(const pb::Decision& decision) const {
  return !scope_.empty() && decision.snapshot_step() == shard_.step() && shard_.step() > taken_;
}

// A stride that is still being touched does no harm, since tasks run in order.
void Snapshotter::Begin(std::vector<Slice> own_state, bool late) {
  // The leader has heard before us that the last one is durable, or has given it up. Its memory may
  // still be lent.
  if (held_) Release();
  held_.emplace(env_, shard_, scope_, std::move(own_state), memory(),
                late ? std::optional(late_weights()) : std::nullopt);
  taken_ = shard_.step();
  taken_at_ = env_.Now();
}

bool Snapshotter::Settle() {
  if (!held_ || held_->whole()) return true;
  if (!held_->Complete()) return false;
  touching_.Take();
  MaybeRelease();
  return true;
}

std::optional<Step> Snapshotter::awaited() const {
  const bool awaits = held_ && held_->whole() && held_->awaits_trainer();
  return awaits ? std::optional(Step{held_->snapshot().step()}) : std::nullopt;
}

void Snapshotter::Abandon() {
  taken_ = Step{durable_.checkpoint_step()};
  Release();
}

void Snapshotter::OnRequest(LinkId link, Fence fence, const pb::Message& message) {
  if (!offers()) return;
  if (message.has_fetch()) return held_->Serve(link, fence, message.fetch());
  if (message.upload().step() != held_->snapshot().step()) return;
  uploader_.emplace(env_, *held_, link, fence, message.upload());
}

void Snapshotter::MaybeRelease() {
  if (held_ && held_->whole() && (outdated_ || taken_ <= durable_.checkpoint_step())) Release();
}

void Snapshotter::Release() {
  uploader_.reset();
  held_.reset();
  outdated_ = false;
  memory_ = {};
  const RangeSet floats = scope_.floats - shard_.frozen();
  bytes_ = (floats - trainers_weights_).bytes() +
           (shard_.arrays().size() - 1) * (floats & shard_.layout().stateful()).bytes();
  touched_ = 0;
}

const Slice& Snapshotter::memory() {
  if (memory_.empty()) {
    memory_ = env_.Allocate(shard_.arrays().size() * scope_.floats.bytes(), Sharing::kPrivate);
  }
  return memory_;
}

bool Snapshotter::IsOverdue() const { return interval_ && env_.Now() - taken_at_ >= *interval_; }

bool Snapshotter::IsNear() const {
  const uint64_t notice = std::min(kMaxStepsOfNotice, every_steps_ / 4);
  return durable_.wanted_step() > taken_ || IsOverdue() ||
         (every_steps_ > 0 && every_steps_ - shard_.step() % every_steps_ <= notice);
}

}  // namespace paceline
