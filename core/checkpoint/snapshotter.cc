#include "core/checkpoint/snapshotter.h"

#include <algorithm>
#include <utility>

#include "core/runtime/work.h"

namespace paceline {
namespace {

constexpr Duration kDefaultCheckpointInterval = std::chrono::seconds(300);
constexpr uint64_t kMaxStepsOfNotice = 16;
constexpr size_t kPageBytes = 4096;

}  // namespace

Snapshotter::Snapshotter(Environment& env, const pb::Plan& plan, Shard& shard, Step checkpoint)
    : env_(env),
      shard_(shard),
      every_steps_(plan.spec().checkpoint().every_steps()),
      taken_(checkpoint),
      taken_at_(env.Now()),
      touching_(env) {
  durable_.set_checkpoint_step(checkpoint);
  const pb::CheckpointPolicy& policy = plan.spec().checkpoint();
  if (policy.has_every_seconds()) {
    interval_ = FromSeconds(policy.every_seconds());
  } else if (every_steps_ == 0) {
    interval_ = kDefaultCheckpointInterval;
  }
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
  return touched_ == bytes() &&
         (durable_.wanted_step() > taken_ || (just_committed > 0 && IsOverdue()));
}

bool Snapshotter::Prepare() {
  while (!held_ && touched_ < bytes() && (touching_.busy() || IsNear())) {
    if (memory_.empty()) memory_ = env_.Allocate(bytes(), Sharing::kPrivate);
    const Slice stride = memory_.Sub(touched_, std::min(bytes() - touched_, kStrideBytes));
    const std::optional<size_t> touched = touching_.Await(bytes(), [stride] {
      for (size_t at = 0; at < stride.size(); at += kPageBytes) stride.bytes()[at] = std::byte{};
      CountWork(stride.size());
      return stride.size();
    });
    if (!touched) break;
    touched_ += *touched;
    if (touched_ == bytes()) return true;
  }
  return false;
}

bool Snapshotter::Owes(const pb::Decision& decision) const {
  return decision.snapshot_step() == shard_.step() && shard_.step() > taken_;
}

// A stride that is still being touched does no harm, since tasks run in order.
void Snapshotter::Begin(Slice own_state) {
  // The leader has heard before us that the last one is durable, or has given it up. Its memory may
  // still be lent.
  Release();
  if (memory_.empty()) memory_ = env_.Allocate(bytes(), Sharing::kPrivate);
  held_.emplace(env_, shard_, std::move(own_state), memory_);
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

void Snapshotter::FillReport(pb::Report& report) const {
  if (held_ && held_->whole()) *report.mutable_snapshot() = held_->snapshot();
  *report.mutable_durable() = durable_;
}

void Snapshotter::MaybeRelease() {
  if (held() != nullptr && taken_ <= durable_.checkpoint_step()) Release();
}

void Snapshotter::Release() {
  if (!held_) return;
  held_.reset();
  memory_ = {};
  touched_ = 0;
}

bool Snapshotter::IsOverdue() const { return interval_ && env_.Now() - taken_at_ >= *interval_; }

bool Snapshotter::IsNear() const {
  const uint64_t notice = std::min(kMaxStepsOfNotice, every_steps_ / 4);
  return durable_.wanted_step() > taken_ || IsOverdue() ||
         (every_steps_ > 0 && every_steps_ - shard_.step() % every_steps_ <= notice);
}

}  // namespace paceline
