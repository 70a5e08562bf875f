// A shard's state after one step, to be fetched by the coordinator or by a joining worker.
#pragma once

#include <memory>
#include <vector>

#include "core/model/contents.h"
#include "core/shard/shard.h"

namespace paceline {

// It must not outlive its shard.
class Image {
 public:
  // Copies the flat arrays to `memory`. Without any, it is good only until the shard's next step.
  Image(Shard& shard, Slice own_state, const Slice& memory = {});
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;
  ~Image();

  [[nodiscard]] const pb::Snapshot& snapshot() const { return snapshot_; }
  // Sends the chunk, if it has that.
  void Serve(Environment& env, LinkId link, Fence fence, const pb::Extent& extent);

 private:
  Slice Read(const Array& array, Range floats);

  pb::Snapshot snapshot_;
  std::vector<Array> contents_;
  std::vector<Slice> arrays_;
  Slice carried_;
  Slice own_state_;
  std::vector<std::unique_ptr<RowImage>> sections_;
};

}  // namespace paceline
