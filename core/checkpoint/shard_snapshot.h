// A shard's state after one step, to be fetched by the coordinator or by a joining worker.
#pragma once

#include <memory>
#include <vector>

#include "core/model/contents.h"
#include "core/runtime/background.h"
#include "core/state/shard.h"

namespace paceline {

// It must not outlive its shard, which must apply no step until it is whole.
class ShardSnapshot {
 public:
  // Copies the flat arrays to `memory`. Without any, it is good only until the shard's next step.
  ShardSnapshot(Environment& env, Shard& shard, Slice own_state, const Slice& memory = {});
  ShardSnapshot(const ShardSnapshot&) = delete;
  ShardSnapshot& operator=(const ShardSnapshot&) = delete;
  ~ShardSnapshot();

  // Call until it returns true. The rest needs whole().
  bool Complete();
  [[nodiscard]] bool whole() const { return !capturing_.busy(); }

  [[nodiscard]] const pb::Snapshot& snapshot() const { return snapshot_; }
  // Sends the extent, if it has that.
  void Serve(LinkId link, Fence fence, const pb::Extent& extent);

 private:
  void Capture(const Slice& memory, const std::vector<Slice>& carried);
  Slice Read(const Array& array, Range floats);

  Environment& env_;
  const Shard& shard_;
  pb::Snapshot snapshot_;
  std::vector<Array> contents_;
  std::vector<Slice> arrays_;
  Slice carried_;
  Slice own_state_;
  std::vector<std::unique_ptr<RowSnapshot>> sections_;
  Background<> capturing_;
};

}  // namespace paceline
