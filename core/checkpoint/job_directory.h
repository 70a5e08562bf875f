// A job's files, and the order in which they may change. Only the coordinator has one, and its
// caller makes sure that no other coordinator is alive in the same directory.
//
// Unavailable means that the disk is in trouble and that the call may be made again. Any other
// error is final.
//
// Only trainers can show whether a finished job's program and data are still the same. So such a
// job is opened *under review*: it can be claimed and loaded, but all that would be saved stays in
// memory until Reopen(). Its processes are fenced by a fresh id in place of a durable incarnation.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/checkpoint/checkpoint_store.h"
#include "core/checkpoint/extension.h"
#include "core/checkpoint/file_names.h"
#include "core/checkpoint/file_system.h"
#include "core/checkpoint/ledger.h"
#include "core/checkpoint/result_file.h"
#include "core/model/agenda.h"
#include "proto/storage.pb.h"

namespace paceline {

inline constexpr Format kJobStateFormat{"paceline-job", 2};

// What a job's messages carry, to tell them from another job's.
inline uint64_t FenceId(const pb::JobState& state) {
  return state.fence() != 0 ? state.fence() : state.job().id();
}

// Reads or writes as many bytes as the model has. It touches nothing but files, so it may run on
// another thread than the JobDirectory that made it, as long as such work runs one at a time.
template <typename Result>
using DiskWork = std::function<absl::StatusOr<Result>()>;

class JobDirectory {
 public:
  // The newest checkpoint that is whole and, if the job must go back for a mismatch, trusted.
  struct Origin {
    Checkpoint checkpoint;
    std::vector<std::pair<Step, std::string>> damaged;  // Those after it, and what is wrong.
    std::vector<std::string> nonfinite;                 // Of its tensors, if it is the first.
    std::vector<Step> untrusted;                        // Newest first.
  };

  // Changes nothing. Refuses a directory with checkpoints of another job or of a newer format, or
  // with someone else's files. If no step has trained the job there, it has nothing to lose, and
  // `job` starts afresh as `fresh_id`.
  static absl::StatusOr<JobDirectory> Open(FileSystem& files, std::string root,
                                           const pb::TrainingJob& job, uint64_t fresh_id);

  // Becomes the next incarnation. Everything below that writes must come after this.
  absl::Status Claim();
  [[nodiscard]] bool claimed() const { return claimed_; }
  absl::Status Save(const pb::JobState& state);
  // Fails with Aborted if the directory or its ledger has been removed or renamed.
  absl::Status CheckInPlace();

  [[nodiscard]] bool under_review() const { return finished_stages_.has_value(); }
  // Ends the review, to make the job longer or else to finish it again. Claim() must follow.
  void Reopen(const std::optional<Extension>& extension);

  // The change is durable after the next Save(), SaveHistory() or WriteResult().
  pb::History& AmendHistory();
  absl::Status SaveHistory();
  [[nodiscard]] const pb::Findings& findings() const { return state_.history().findings(); }
  // As in pb::Findings. It is durable with the next checkpoint, before any is deleted for it.
  void SetTrustedStep(std::optional<Step> step);

  // Damage to a checkpoint's data shows when they are loaded, so that they are read only once.
  // After this, the next origin is read whole before it is chosen.
  void SuspectDamage() { suspects_damage_ = true; }
  [[nodiscard]] DiskWork<Origin> FindOrigin() const;
  // Sets the damaged checkpoints aside, deletes the untrusted, and cuts the ledger back to the
  // whole one.
  absl::StatusOr<Checkpoint> RollBack(Origin origin);

  [[nodiscard]] DiskWork<std::shared_ptr<CheckpointWriter>> BeginCheckpoint() const;
  // Says whose the checkpoint is. The ledger must have its step written. The work commits it and
  // deletes old ones, and yields the manifest for OnCommitted().
  [[nodiscard]] DiskWork<pb::Manifest> PrepareCommit(std::shared_ptr<CheckpointWriter> writer,
                                                     pb::Manifest manifest) const;
  void OnCommitted(pb::Manifest manifest);

  // Makes the model of the newest checkpoint or of the final weights, and yields its digest. No
  // check is to come then, so it deletes the checkpoint that was kept for those. Fails with Aborted
  // if training has left weights that are not finite.
  [[nodiscard]] DiskWork<std::string> WriteModel() const;
  // Adds the counts over the job's life.
  absl::Status WriteResult(pb::Result& result);

  // As it is on disk, once claimed.
  [[nodiscard]] const pb::JobState& state() const { return state_; }
  [[nodiscard]] const pb::JobSpec& spec() const { return state_.job().spec(); }
  // spec() with the length and the command that were recorded, and how the two differ.
  [[nodiscard]] const pb::JobSpec& recorded_spec() const { return recorded_spec_; }
  [[nodiscard]] const std::vector<std::string>& spec_changes() const { return spec_changes_; }
  // Of the newest checkpoint, or null if the job has not begun.
  [[nodiscard]] const pb::Manifest* newest() const { return newest_ ? &*newest_ : nullptr; }
  // If the job had already succeeded when the directory was opened, and its model is whole.
  [[nodiscard]] const std::optional<pb::Result>& success() const { return success_; }
  // What was found damaged or missing.
  [[nodiscard]] const std::vector<std::string>& losses() const { return losses_; }
  // Null until claimed.
  Ledger* ledger() { return ledger_.get(); }
  [[nodiscard]] const Ledger* ledger() const { return ledger_.get(); }
  [[nodiscard]] const std::string& root() const { return root_; }
  FileSystem& files() { return *files_; }

 private:
  JobDirectory(FileSystem& files, std::string root);

  absl::Status ReadState();
  absl::Status FindNewest();
  bool HasNothingToLose(const pb::Result& result);
  void StartAfresh(const pb::TrainingJob& job, uint64_t fresh_id);
  // Goes on with the recorded job, if `job` is the same one or a longer one.
  absl::Status Adopt(const pb::TrainingJob& job, bool finished);
  void Extend(const Extension& extension);
  void BeginReview(uint64_t fence);
  // `auto` is decided by the first checkpoint.
  void SettleStrategy();
  bool HasModelOf(const pb::Result& result);
  // Removes what the job is about to make untrue.
  absl::Status ClearTheWay();

  FileSystem* files_;
  std::string root_;
  CheckpointStore checkpoints_;
  pb::JobState state_;
  bool claimed_ = false;
  bool history_is_saved_ = true;
  bool extended_ = false;
  bool suspects_damage_ = false;
  pb::JobSpec recorded_spec_;
  std::vector<std::string> spec_changes_;
  std::optional<Stages> finished_stages_;  // As they are on disk, while under review.
  std::optional<pb::Manifest> newest_;
  std::optional<pb::Result> success_;
  std::vector<std::string> losses_;
  std::unique_ptr<Ledger> ledger_;
};

}  // namespace paceline
