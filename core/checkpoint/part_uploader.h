// Writes a holder's snapshot to the shared files, as one part of a checkpoint, and tells the
// coordinator how far it has come. After a failure it is for the coordinator to order another.
#pragma once

#include <memory>
#include <optional>

#include "core/checkpoint/checked_file.h"
#include "core/checkpoint/download.h"
#include "core/checkpoint/shard_snapshot.h"
#include "core/runtime/transfer.h"

namespace paceline {

class PartUploader {
 public:
  // It must not outlive `snapshot`, which is whole.
  PartUploader(Environment& env, ShardSnapshot& snapshot, LinkId coordinator, Fence fence,
               pb::PartUpload order);

  void Advance();

 private:
  void WriteNext();

  Environment& env_;
  ShardSnapshot& snapshot_;
  LinkId coordinator_;
  Fence fence_;
  pb::PartUpload state_;
  Download extents_;                                      // Only cuts the snapshot up.
  std::shared_ptr<std::optional<CheckedWriter>> writer_;  // Only transfers use it.
  Transfer<pb::PartUpload> writing_;
};

}  // namespace paceline
