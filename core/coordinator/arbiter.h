// Acts on what the job's checks find: has each mismatch judged, records the verdict, and then rolls
// the job back to a trusted checkpoint, quarantines a worker, or fails the job.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "core/coordinator/ending.h"
#include "core/coordinator/holder_watch.h"
#include "core/coordinator/trust.h"
#include "core/coordinator/verdict.h"

namespace paceline {

class Arbiter {
 public:
  Arbiter(JobContext& job, HolderWatch& holder_watch, Journal& journal, Ending& ending)
      : job_(job), holder_watch_(holder_watch), journal_(journal), ending_(ending) {}

  void OnReport(const Member& member);
  // For each new line of the ledger, in order.
  void OnRecord(const pb::StepRecord& record);
  // Needs a directory that is claimed, and not under review.
  absl::Status Advance();

  // A mismatch awaits its verdict. No checkpoint may be begun, and the job may not succeed.
  [[nodiscard]] bool deliberating() const { return pending_ || diverged_at_; }

 private:
  // Takes up what an earlier coordinator has left.
  void Open();
  void FollowGeneration();
  void WatchReplay();
  void WatchReplicas();
  [[nodiscard]] bool AwaitsSuspect(const pb::Mismatch& mismatch) const;
  [[nodiscard]] const Member* FindWorker(const std::string& name) const;
  absl::Status Decide(const pb::Mismatch& mismatch);
  void Announce(const pb::Mismatch& mismatch, const Verdict& verdict,
                const std::vector<pb::Quarantine>& lifted);
  void AmendPlan();
  void NoteInexact(const std::string& why);
  [[nodiscard]] bool IsGone(uint32_t trainer) const;
  [[nodiscard]] std::vector<const pb::Checksums*> ReplicaChecksums() const;
  [[nodiscard]] const pb::Findings& findings() const { return job_.directory.findings(); }

  JobContext& job_;
  HolderWatch& holder_watch_;
  Journal& journal_;
  Ending& ending_;

  bool is_open_ = false;
  Time opened_{};
  int revisions_ = 0;  // Of the job, before any that this coordinator has recorded.
  Generation generation_{};
  std::optional<Trust> trust_;  // Unless the job has no checks.
  std::optional<pb::Mismatch> pending_;
  std::optional<Time> diverged_at_;  // When replicas were first seen to differ.
};

}  // namespace paceline
