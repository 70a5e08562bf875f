// A shard's part in checkpoints: when one is due, and the copy of its state that the coordinator
// then fetches.
//
// Touching fresh memory can cost several times as much as copying into it. So shortly before a
// checkpoint the memory is touched a little at a time, between events, and only the copy has to fit
// between two steps. Every shard follows the same policy, so all are prepared at about the same
// time.
#pragma once

#include <optional>
#include <vector>

#include "core/node/node.h"
#include "core/server/shard.h"

namespace paceline {

class Snapshotter {
 public:
  Snapshotter(Environment& env, const pb::Plan& plan, const Shard& shard);

  // For the lead: whether to order a snapshot of `step`, the last that was committed.
  [[nodiscard]] bool IsDue(Step step, bool just_committed, bool final,
                           const pb::Durable& durable) const;

  // Does a short piece of work if a snapshot is near. Returns whether it did.
  bool Prepare(const pb::Durable& durable);
  // Copies the shard if it is at `step`, and has not been copied there yet.
  void MaybeTake(Step step);
  // Lets go of a snapshot that this checkpoint makes needless.
  void Release(Step checkpoint);

  // Null if there is none.
  [[nodiscard]] const pb::Snapshot* held() const { return held_ ? &*held_ : nullptr; }
  // Nothing unless the held snapshot has this extent.
  [[nodiscard]] Slice Find(const pb::Extent& extent) const;

 private:
  [[nodiscard]] bool IsOverdue() const;
  [[nodiscard]] bool IsNear(const pb::Durable& durable) const;
  [[nodiscard]] size_t bytes() const { return shard_.arrays().size() * shard_.range().bytes(); }

  Environment& env_;
  const Shard& shard_;
  uint64_t every_steps_;  // 0 for never.
  std::optional<Duration> interval_;

  Step taken_;
  Time taken_at_;
  std::optional<pb::Snapshot> held_;
  Slice memory_;  // The arrays, one after another.
  Slice carried_;
  size_t touched_ = 0;
};

}  // namespace paceline
