// steps.jsonl: a line for each committed step, in order and once, however the records arrive.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/base/types.h"
#include "core/checkpoint/bad_steps.h"
#include "core/checkpoint/file_system.h"
#include "core/checkpoint/replay_watch.h"
#include "proto/model.pb.h"

namespace paceline {

class Ledger {
 public:
  explicit Ledger(std::unique_ptr<File> file) : file_(std::move(file)) {}

  // Durably drops a torn last line and every line after `last`, and returns the last step that is
  // left. The next line is the one after that, or after `floor` if lines have gone missing.
  absl::StatusOr<Step> Cut(Step floor, Step last);
  // Reads the whole file for its bad steps and its checks. Call it once, before anything is added.
  absl::Status ReadCounts();

  // Keeps the record until its turn comes. Ignores one that it has.
  void Add(const pb::StepRecord& record);
  // Appends the records whose turn has come. After a failure it may be called again.
  absl::Status Write();
  absl::Status Sync();
  // Makes the lines so far durable, on any thread and beside other calls.
  [[nodiscard]] std::function<absl::Status()> SyncWork() const {
    return [file = file_] { return file->Sync(); };
  }
  // Around one such work at a time, so that durable() shows it.
  void OnSyncBegun() { syncing_ = written_; }
  void OnSynced() { durable_ = std::max(durable_, syncing_); }

  // The last step that is in the file, and that is sure to stay there.
  [[nodiscard]] Step written() const { return written_; }
  [[nodiscard]] Step durable() const { return durable_; }
  // Among those that are written.
  [[nodiscard]] const BadSteps& bad_steps() const { return bad_steps_; }
  [[nodiscard]] uint64_t checked_micro_batches() const {
    return checked_.empty() ? 0 : checked_.back().second;
  }
  ReplayWatch& replay() { return replay_; }

 private:
  void Count(const pb::StepRecord& record);
  // For the lines from there on, which are about to be cut.
  void RememberFrom(uint64_t offset);

  std::shared_ptr<File> file_;
  uint64_t whole_bytes_ = 0;
  Step written_{};
  Step syncing_{};
  Step durable_{};
  std::map<Step, pb::StepRecord> pending_;
  BadSteps bad_steps_;
  std::vector<std::pair<Step, uint64_t>> checked_;  // The micro-batches up to each checked step.
  ReplayWatch replay_;
};

}  // namespace paceline
