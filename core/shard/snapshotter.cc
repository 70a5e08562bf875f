#include "core/shard/snapshotter.h"

#include <algorithm>
#include <utility>

namespace paceline {
namespace {

constexpr Duration kDefaultCheckpointInterval = std::chrono::seconds(300);
constexpr uint64_t kMaxStepsOfNotice = 16;
constexpr size_t kPageBytes = 4096;
constexpr size_t kBytesTouchedAtOnce = 1 << 20;

}  // namespace

Snapshotter::Snapshotter(Environment& env, const pb::Plan& plan, Shard& shard, Step checkpoint)
    : env_(env),
      shard_(shard),
      every_steps_(plan.spec().checkpoint().every_steps()),
      taken_(checkpoint),
      taken_at_(env.Now()) {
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
  if (taken_ > durable_.checkpoint_step()) return;
  taken_ = Step{durable_.checkpoint_step()};
  Release();
}

bool Snapshotter::IsUnderWay(const pb::Verdict& verdict) const {
  return verdict.snapshot_step() > durable_.checkpoint_step();
}

// Steps do not wait for their turn at the disk. While a checkpoint is being written, one that falls
// due by steps is left out, and any other is put off.
bool Snapshotter::IsDue(const pb::Verdict& verdict, uint64_t just_committed, bool final) const {
  if (verdict.step() <= durable_.checkpoint_step() || IsUnderWay(verdict)) return false;
  if (final) return true;
  if (every_steps_ > 0 && verdict.step() % every_steps_ < just_committed) return true;
  return touched_ == bytes() &&
         (durable_.wanted_step() > taken_ || (just_committed > 0 && IsOverdue()));
}

bool Snapshotter::Prepare() {
  if (held_ || touched_ == bytes() || !IsNear()) return false;
  if (memory_.empty()) memory_ = env_.Allocate(bytes(), Sharing::kPrivate);
  const size_t end = std::min(bytes(), touched_ + kBytesTouchedAtOnce);
  for (size_t at = touched_; at < end; at += kPageBytes) memory_.bytes()[at] = std::byte{};
  touched_ = end;
  return true;
}

bool Snapshotter::Owes(const pb::Verdict& verdict) const {
  return verdict.snapshot_step() == shard_.step() && shard_.step() > taken_;
}

void Snapshotter::Take(Slice own_state) {
  // The lead has heard before us that the last one is durable, or has given it up. Its memory may
  // still be lent.
  Release();
  if (memory_.empty()) memory_ = env_.Allocate(bytes(), Sharing::kPrivate);
  held_.emplace(shard_, std::move(own_state), memory_);
  taken_ = shard_.step();
  taken_at_ = env_.Now();
}

void Snapshotter::Describe(pb::Report& report) const {
  if (held_) *report.mutable_snapshot() = held_->snapshot();
  *report.mutable_durable() = durable_;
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
