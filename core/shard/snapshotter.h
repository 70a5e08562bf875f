// A shard's part in checkpoints: when one is due, and the image that the coordinator then fetches.
//
// Touching fresh memory can cost several times as much as copying into it. So shortly before a
// checkpoint the memory is touched a little at a time, between events, and only the copy has to fit
// between two steps. Every shard follows the same policy, so all are prepared at about the same
// time.
#pragma once

#include <optional>

#include "core/node/node.h"
#include "core/shard/image.h"
#include "core/shard/shard.h"

namespace paceline {

class Snapshotter {
 public:
  Snapshotter(Environment& env, const pb::Plan& plan, Shard& shard, Step checkpoint);

  // What the coordinator has made durable, and what it or this process wants to be.
  pb::Durable& durable() { return durable_; }
  [[nodiscard]] const pb::Durable& durable() const { return durable_; }
  // Lets go of an image that this makes needless.
  void OnDurable(const pb::Durable& durable);

  // For the lead: whether the snapshot that `verdict` has ordered is still being written, and
  // whether to order one of its step, when so many steps have just been committed.
  [[nodiscard]] bool IsUnderWay(const pb::Verdict& verdict) const;
  [[nodiscard]] bool IsDue(const pb::Verdict& verdict, uint64_t just_committed, bool final) const;

  // Does a short piece of work if a snapshot is near. Returns whether it did.
  bool Prepare();
  // Whether the verdict orders a snapshot of the shard as it is, which it has yet to take.
  [[nodiscard]] bool Owes(const pb::Verdict& verdict) const;
  void Take(Slice own_state = {});

  // Null if there is none.
  Image* held() { return held_ ? &*held_ : nullptr; }
  void Describe(pb::Report& report) const;

 private:
  void Release();
  [[nodiscard]] bool IsOverdue() const;
  [[nodiscard]] bool IsNear() const;
  [[nodiscard]] size_t bytes() const { return shard_.arrays().size() * shard_.range().bytes(); }

  Environment& env_;
  Shard& shard_;
  uint64_t every_steps_;  // 0 for never.
  std::optional<Duration> interval_;
  pb::Durable durable_;

  Step taken_;  // Or the last checkpoint's, if that is later.
  Time taken_at_;
  std::optional<Image> held_;
  Slice memory_;
  size_t touched_ = 0;
};

}  // namespace paceline
