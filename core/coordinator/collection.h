// Draws one snapshot out of the processes that hold it, and into a checkpoint.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/node/download.h"
#include "core/node/node.h"
#include "core/storage/import.h"
#include "core/storage/job_directory.h"

namespace paceline {

class Collection {
 public:
  struct Holder {
    LinkId link = LinkId::kNone;
    Range dense;
    pb::Snapshot snapshot;
  };

  // `manifest` lacks only what the holders' snapshots say. Those are valid and of one step, and
  // their parts of the flat arrays are in order.
  Collection(Environment& env, Fence fence, JobDirectory& directory, pb::Manifest manifest,
             std::span<const Holder> holders, std::optional<Import> import);

  [[nodiscard]] bool IsFrom(std::span<const Holder> holders) const;
  // Null unless that link is a holder's.
  Download* download(LinkId link);

  // Writes what has arrived and asks for more. Commits the checkpoint, and returns true, once it
  // has everything and the ledger has caught up. After an error it is of no more use.
  absl::StatusOr<bool> Advance();

 private:
  struct Source {
    LinkId link;
    Download download;
    size_t merged = 0;  // The floats of its front chunk that have been written.
  };

  // Each returns whether all of the array is written.
  absl::StatusOr<bool> Concatenate(uint32_t array);
  absl::StatusOr<bool> Merge(uint32_t array, const Section& section);

  Environment& env_;
  Fence fence_;
  JobDirectory& directory_;
  pb::Manifest manifest_;
  std::optional<Import> import_;  // Laid over the initial weights.
  std::vector<Section> sections_;
  std::vector<Source> sources_;
  std::vector<Array> arrays_;
  size_t written_ = 0;  // Of those.
  std::unique_ptr<CheckpointWriter> writer_;
};

}  // namespace paceline
