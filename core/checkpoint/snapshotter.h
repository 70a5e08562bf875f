// A shard's part in checkpoints: when one is due, and the snapshot that the coordinator then
// fetches or has it upload.
//
// Touching fresh memory can cost several times as much as copying into it. So shortly before a
// checkpoint the memory is touched a stride at a time, between the tasks of a step, and only the
// copy has to fit between two steps. Every shard follows the same policy, so all are prepared at
// about the same time.
#pragma once

#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "core/checkpoint/part_uploader.h"
#include "core/checkpoint/shard_snapshot.h"
#include "core/runtime/background.h"
#include "core/state/shard.h"

namespace paceline {

class Snapshotter {
 public:
  Snapshotter(Environment& env, const pb::Plan& plan, Shard& shard, Step checkpoint);

  // What its snapshots are to have from now on. At first that is the whole shard.
  void SetScope(SnapshotScope scope);
  [[nodiscard]] const SnapshotScope& scope() const { return scope_; }

  // What the coordinator has made durable, and what it wants to be.
  pb::Durable& durable() { return durable_; }
  [[nodiscard]] const pb::Durable& durable() const { return durable_; }
  // Lets go of a snapshot that a durable checkpoint has made needless.
  void OnDurable(const pb::Durable& durable);

  // For the leader: whether the snapshot that `decision` has ordered is still being written, and
  // whether to order one of its step, when so many steps have just been committed.
  [[nodiscard]] bool IsUnderWay(const pb::Decision& decision) const;
  [[nodiscard]] bool IsDue(const pb::Decision& decision, uint64_t just_committed, bool final) const;

  // Gets the memory ready if a snapshot is near. Returns true when it has just become ready.
  bool Prepare();
  // Whether the decision orders a snapshot of the shard as it is, which it has yet to begin.
  [[nodiscard]] bool Owes(const pb::Decision& decision) const;
  // Needs a shard that is not applying a step. A snapshot that is `late` awaits a trainer's share.
  void Begin(std::vector<Slice> own_state, bool late = false);
  // Returns false while a snapshot that has been begun needs the shard to stay as it is.
  bool Settle();
  // Of its scope: the weights that a late snapshot gets from a trainer.
  [[nodiscard]] RangeSet late_weights() const { return scope_.floats & trainers_weights_; }
  // The step of a snapshot that lacks only that share. The next two need one.
  [[nodiscard]] std::optional<Step> awaited() const;
  void Supply(std::span<const TensorRecord> records) { held_->Supply(records); }
  // It then owes that snapshot again, for as long as the shard is at its step.
  void Abandon();

  // The step of its last snapshot or of the last checkpoint, whichever is later. With nothing
  // to save it is never behind.
  [[nodiscard]] Step taken() const {
    return scope_.empty() ? Step{std::numeric_limits<uint64_t>::max()} : taken_;
  }
  // The snapshot that the coordinator may fetch, or null.
  [[nodiscard]] const ShardSnapshot* held() const { return offers() ? &*held_ : nullptr; }
  // Takes the coordinator's `fetch` or `upload`, if it is about that snapshot.
  void OnRequest(LinkId link, Fence fence, const pb::Message& message);
  void AdvanceUpload() {
    if (uploader_) uploader_->Advance();
  }

 private:
  // Lets go of a whole snapshot that a checkpoint has made needless.
  void MaybeRelease();
  void Release();
  [[nodiscard]] bool IsOverdue() const;
  [[nodiscard]] bool IsNear() const;
  [[nodiscard]] bool offers() const {
    return held_ && held_->whole() && !held_->awaits_trainer() && !outdated_;
  }
  // Room for the whole scope, of which only `bytes_` are touched unless some weights thaw.
  const Slice& memory();

  Environment& env_;
  Shard& shard_;
  RangeSet trainers_weights_;
  uint64_t every_steps_;  // 0 for never.
  std::optional<Duration> interval_;
  pb::Durable durable_;

  Step taken_;
  Time taken_at_;
  SnapshotScope scope_;
  std::optional<ShardSnapshot> held_;
  std::optional<PartUploader> uploader_;
  bool outdated_ = false;  // `held_` is of another scope.
  Slice memory_;
  size_t bytes_ = 0;
  size_t touched_ = 0;
  Background<size_t> touching_;  // Yields where its stride began.
};

}  // namespace paceline
