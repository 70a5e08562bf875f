#include "core/server/snapshotter.h"

#include <algorithm>

#include "core/model/carried.h"
#include "core/node/download.h"

namespace paceline {
namespace {

constexpr Duration kDefaultCheckpointInterval = std::chrono::seconds(300);
constexpr uint64_t kMaxStepsOfNotice = 16;
constexpr size_t kPageBytes = 4096;
constexpr size_t kBytesTouchedAtOnce = 1 << 20;

}  // namespace

Snapshotter::Snapshotter(Environment& env, const pb::Plan& plan, const Shard& shard)
    : env_(env),
      shard_(shard),
      every_steps_(plan.spec().checkpoint().every_steps()),
      taken_(shard.step()),
      taken_at_(env.Now()) {
  const pb::CheckpointPolicy& policy = plan.spec().checkpoint();
  if (policy.has_every_seconds()) {
    interval_ = FromSeconds(policy.every_seconds());
  } else if (every_steps_ == 0) {
    interval_ = kDefaultCheckpointInterval;
  }
}

// Steps never wait for a checkpoint. While one is being written, one that falls due by steps is
// left out, and any other is put off.
bool Snapshotter::IsDue(Step step, bool just_committed, bool final,
                        const pb::Durable& durable) const {
  if (step == taken_ || held_) return false;
  if (final) return true;
  if (just_committed && every_steps_ > 0 && step % every_steps_ == 0) return true;
  return touched_ == bytes() && (durable.wanted_step() > taken_ || (just_committed && IsOverdue()));
}

bool Snapshotter::Prepare(const pb::Durable& durable) {
  if (held_ || touched_ == bytes() || !IsNear(durable)) return false;
  if (memory_.empty()) memory_ = env_.Allocate(bytes(), Sharing::kPrivate);
  const size_t end = std::min(bytes(), touched_ + kBytesTouchedAtOnce);
  for (size_t at = touched_; at < end; at += kPageBytes) memory_.bytes()[at] = std::byte{};
  touched_ = end;
  return true;
}

void Snapshotter::MaybeTake(Step step) {
  if (step != shard_.step() || step <= taken_) return;
  // The lead has heard before us that the last one is durable. Its memory may still be lent.
  Release(taken_);
  if (memory_.empty()) memory_ = env_.Allocate(bytes(), Sharing::kPrivate);
  auto out = memory_.bytes().begin();
  for (const Slice& array : shard_.arrays()) {
    out = std::copy(array.bytes().begin(), array.bytes().end(), out);
  }
  pb::Snapshot& snapshot = held_.emplace();
  snapshot.set_step(step);
  snapshot.mutable_updates()->Assign(shard_.updates().begin(), shard_.updates().end());
  carried_ = PackCarried(shard_.carried());
  for (const std::string& state : shard_.carried()) {
    if (!carried_.empty()) snapshot.add_carried_bytes(state.size());
  }
  taken_ = step;
  taken_at_ = env_.Now();
}

void Snapshotter::Release(Step checkpoint) {
  if (!held_ || taken_ > checkpoint) return;
  held_.reset();
  memory_ = carried_ = {};
  touched_ = 0;
}

Slice Snapshotter::Find(const pb::Extent& extent) const {
  if (!held_ || taken_ != extent.step()) return {};
  if (extent.array() == kCarriedArray &&
      Range{0, carried_.size() / sizeof(float)}.Contains(RangeOf(extent))) {
    return carried_.Floats(RangeOf(extent));
  }
  const Range shard = shard_.range();
  if (extent.array() >= shard_.arrays().size() || !shard.Contains(RangeOf(extent))) return {};
  const uint64_t begin = extent.array() * shard.size() + (extent.begin() - shard.begin);
  return memory_.Floats({begin, begin + RangeOf(extent).size()});
}

bool Snapshotter::IsOverdue() const { return interval_ && env_.Now() - taken_at_ >= *interval_; }

bool Snapshotter::IsNear(const pb::Durable& durable) const {
  const uint64_t notice = std::min(kMaxStepsOfNotice, every_steps_ / 4);
  return durable.wanted_step() > taken_ || IsOverdue() ||
         (every_steps_ > 0 && every_steps_ - shard_.step() % every_steps_ <= notice);
}

}  // namespace paceline
