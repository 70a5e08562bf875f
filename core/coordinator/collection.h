// Draws one snapshot out of the processes that hold it, and into a checkpoint.
#pragma once

#include <memory>
#include <vector>

#include "core/node/download.h"
#include "core/node/node.h"
#include "core/storage/import.h"
#include "core/storage/job_directory.h"

namespace paceline {

class Collection {
 public:
  // `holders` are the links to the snapshot's shards, in order.
  Collection(Environment& env, Fence fence, JobDirectory& directory, pb::Manifest manifest,
             std::vector<LinkId> holders, std::optional<Import> import);

  Download& download() { return download_; }
  [[nodiscard]] const std::vector<LinkId>& holders() const { return holders_; }

  // Writes what has arrived and asks for more. Commits the checkpoint, and returns true, once it
  // has everything and the ledger has caught up. After an error it is of no more use.
  absl::StatusOr<bool> Advance();

 private:
  Environment& env_;
  Fence fence_;
  JobDirectory& directory_;
  pb::Manifest manifest_;
  std::vector<LinkId> holders_;
  std::optional<Import> import_;  // Laid over the initial weights.
  Download download_;
  std::unique_ptr<CheckpointWriter> writer_;
};

}  // namespace paceline
