// Makes a checkpoint of one snapshot, whose parts several processes hold.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/checkpoint/gathering.h"
#include "core/checkpoint/import.h"
#include "core/checkpoint/job_directory.h"
#include "core/runtime/background.h"

namespace paceline {

class Collector {
 public:
  // `manifest` lacks only what the holders' snapshots say. Those are valid and of one step, and
  // their shares make up the flat arrays.
  Collector(Environment& env, Fence fence, JobDirectory& directory, pb::Manifest manifest,
            std::span<const HeldPart> holders, std::optional<Import> import);

  [[nodiscard]] bool IsFrom(std::span<const HeldPart> holders) const;
  // For the holders' answers. Null until they have been asked.
  Gathering* gathering() { return gathering_.get(); }

  // Commits the checkpoint, and returns true, once it has everything and the ledger has caught up.
  // After an error it is of no more use.
  absl::StatusOr<bool> Advance();
  // Whether the checkpoint has made progress since that time.
  [[nodiscard]] bool Moved(Time since) const {
    return !gathering_ || gathering_->Moved(since) || committing();
  }
  [[nodiscard]] Step step() const { return Step{manifest_.step()}; }
  // The checkpoint may exist already, so it can no longer be given up.
  [[nodiscard]] bool committing() const { return committing_.busy(); }
  // Gives the checkpoint up, and returns the work that deletes what has been written of it.
  std::function<void()> Abandon() &&;

 private:
  void AddToManifest(const pb::Snapshot& part);
  absl::Status Begin();
  absl::StatusOr<bool> Commit();

  Environment& env_;
  Fence fence_;
  JobDirectory& directory_;
  pb::Manifest manifest_;
  std::vector<HeldPart> holders_;
  std::optional<Import> import_;  // Laid over the initial weights.
  std::shared_ptr<CheckpointWriter> writer_;
  std::unique_ptr<Gathering> gathering_;
  Background<absl::StatusOr<std::shared_ptr<CheckpointWriter>>> beginning_;
  Background<absl::StatusOr<pb::Manifest>> committing_;
};

}  // namespace paceline
