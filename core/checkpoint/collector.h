// Draws one snapshot out of the processes that hold it, and into a checkpoint.
//
// What has arrived is written by a background task, while the next extents are on their way.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/checkpoint/download.h"
#include "core/checkpoint/import.h"
#include "core/checkpoint/job_directory.h"
#include "core/runtime/background.h"

namespace paceline {

class Collector {
 public:
  struct Part {
    LinkId link = LinkId::kNone;
    uint32_t chunk = 0;  // Of a server.
    pb::Snapshot snapshot;
  };

  // `manifest` lacks only what the holders' snapshots say. Those are valid and of one step, and
  // their shares make up the flat arrays.
  Collector(Environment& env, Fence fence, JobDirectory& directory, pb::Manifest manifest,
            std::span<const Part> holders, std::optional<Import> import);

  [[nodiscard]] bool IsFrom(std::span<const Part> holders) const;
  // Null unless that is one of the holders.
  Download* download(LinkId link, uint32_t chunk);

  // Writes what has arrived and asks for more. Commits the checkpoint, and returns true, once it
  // has everything and the ledger has caught up. After an error it is of no more use.
  absl::StatusOr<bool> Advance();
  // Whether the checkpoint has made progress since that time.
  [[nodiscard]] bool Moved(Time since) const {
    return moved_ > since || writing_->busy() || committing();
  }
  [[nodiscard]] Step step() const { return Step{manifest_.step()}; }
  // The checkpoint may exist already, so it can no longer be given up.
  [[nodiscard]] bool committing() const { return committing_.busy(); }
  // Gives the checkpoint up, and returns the work that deletes what has been written of it.
  std::function<void()> Abandon() &&;

 private:
  struct Source {
    Part part;
    Download download;
    size_t merged = 0;  // The floats of its front extent that have been written.
  };

  using Writes = std::vector<std::function<absl::Status(CheckpointWriter&)>>;

  void WriteWhatHasArrived();
  // Each returns whether `writes` complete the array.
  bool Concatenate(uint32_t array, Writes& writes);
  bool Merge(uint32_t array, const Section& section, Writes& writes);
  void AskForMore();
  absl::StatusOr<bool> Commit();

  Environment& env_;
  Fence fence_;
  JobDirectory& directory_;
  pb::Manifest manifest_;
  std::optional<Import> import_;  // Laid over the initial weights.
  std::vector<Section> sections_;
  std::vector<Source> sources_;
  std::vector<Array> arrays_;
  Time moved_{};
  size_t whole_arrays_ = 0;
  std::shared_ptr<CheckpointWriter> writer_;  // Is made by the first task that writes.
  std::optional<Background<absl::Status>> writing_;
  Background<absl::StatusOr<pb::Manifest>> committing_;
};

}  // namespace paceline
