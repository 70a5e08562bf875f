// Makes checkpoints: the first from one worker's initial weights, and the others from the snapshots
// that the step leader has had the holders take.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "core/checkpoint/collector.h"
#include "core/coordinator/holder_watch.h"
#include "core/coordinator/journal.h"
#include "core/runtime/background.h"

namespace paceline {

class Checkpointer {
 public:
  Checkpointer(JobContext& job, const HolderWatch& holder_watch, Journal& journal)
      : job_(job), holder_watch_(holder_watch), journal_(journal), removing_(job.env) {}

  // Each gets on with a checkpoint as far as it can. Advance() needs one that has been begun.
  absl::Status MakeFirst();
  absl::Status MaybeMakeNext();
  absl::Status Advance();
  // Gives up the checkpoint that is being written, if any.
  void Abandon();

  // Asks for a checkpoint with every step known so far.
  void Request() { wanted_step_ = std::max(wanted_step_, job_.progress.step()); }
  void DropRequest() { wanted_step_ = {}; }
  [[nodiscard]] Step wanted_step() const { return wanted_step_; }

  // For the holders' answers, or null.
  Gathering* gathering() { return collector_ ? collector_->gathering() : nullptr; }
  // Null unless a checkpoint is being written.
  [[nodiscard]] const Collector* collector() const { return collector_ ? &*collector_ : nullptr; }
  [[nodiscard]] bool committing() const { return collector_ && collector_->committing(); }
  // How long the last one took.
  [[nodiscard]] std::optional<double> seconds() const { return seconds_; }

 private:
  // Each holder's part of one snapshot that is newer than the checkpoint, or none.
  [[nodiscard]] std::vector<HeldPart> OfferedParts() const;
  absl::Status Collect(pb::Manifest manifest, std::span<const HeldPart> parts);

  JobContext& job_;
  const HolderWatch& holder_watch_;
  Journal& journal_;
  std::optional<Collector> collector_;
  Step wanted_step_{};
  std::optional<double> seconds_;
  Background<> removing_;
};

}  // namespace paceline
