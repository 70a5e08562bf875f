// A shard's state after one step, to be fetched by the coordinator or by a joining worker.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/base/range_set.h"
#include "core/model/contents.h"
#include "core/runtime/background.h"
#include "core/state/shard.h"

namespace paceline {

// What a snapshot has of its shard.
struct SnapshotScope {
  RangeSet floats;      // Of the flat arrays. The shard must hold them.
  bool rest = true;     // The tables, the carried state, and what a trainer saves.
  RangeSet own_states;  // As in OwnStates.

  [[nodiscard]] bool empty() const { return floats.empty() && !rest && own_states.empty(); }
  bool operator==(const SnapshotScope&) const = default;
};

// It must not outlive its shard, which must apply no step until it is whole.
class ShardSnapshot {
 public:
  // For a checkpoint, it copies to `memory` those of its floats that are not frozen. Without any
  // memory it has them all, but is good only until the shard's next step. With `late`
  // it lacks those weights, and more of its own state, until Supply() has been called.
  ShardSnapshot(Environment& env, Shard& shard, const SnapshotScope& scope,
                std::vector<Slice> own_state, const Slice& memory = {},
                const std::optional<RangeSet>& late = std::nullopt);
  ShardSnapshot(const ShardSnapshot&) = delete;
  ShardSnapshot& operator=(const ShardSnapshot&) = delete;
  ~ShardSnapshot();

  // Call until it returns true. The rest needs whole().
  bool Complete();
  [[nodiscard]] bool whole() const { return !capturing_.busy(); }
  [[nodiscard]] bool awaits_trainer() const { return awaits_trainer_; }
  // Takes the records of a LateSave. It may be called at any later step of the shard.
  void Supply(std::span<const TensorRecord> records);

  [[nodiscard]] const pb::Snapshot& snapshot() const { return snapshot_; }
  [[nodiscard]] const std::vector<Array>& contents() const { return contents_; }
  // Needs an extent of those.
  Slice Read(const pb::Extent& extent);
  // Sends the extent, if it has that.
  void Serve(LinkId link, Fence fence, const pb::Extent& extent);

 private:
  struct Run {
    uint32_t array = 0;
    Range floats;
    Slice values;
  };

  void AddOwnState(Slice piece);
  [[nodiscard]] Slice ReadFlat(uint32_t array, Range floats) const;
  void Capture(const Slice& memory, const std::vector<Slice>& carried);
  [[nodiscard]] std::vector<Array> ListContents() const;

  Environment& env_;
  const Shard& shard_;
  pb::Snapshot snapshot_;
  std::vector<Array> contents_;
  RangeSet weights_;
  std::vector<Run> runs_;  // Of the flat arrays.
  std::vector<Run> late_weights_;
  bool awaits_trainer_;
  Slice carried_;
  std::vector<Slice> own_state_;  // In pieces.
  std::vector<std::unique_ptr<RowSnapshot>> sections_;
  Background<> capturing_;
};

}  // namespace paceline
