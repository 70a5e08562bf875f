// The coordinator's view of the holders: whether every chunk has one, and whether state is lost.
//
// State counts as lost when its holder is known to be gone, and never on a suspicion. A server that
// is merely slow, frozen or cut off is waited for. So is the last worker that has the state.
#pragma once

#include <optional>
#include <vector>

#include "core/coordinator/job_context.h"
#include "core/membership/chunk_map.h"
#include "core/membership/server_picker.h"

namespace paceline {

class HolderWatch {
 public:
  // A finished job under review has no holders yet, whatever its files say.
  explicit HolderWatch(const JobContext& job)
      : job_(job), must_roll_back_(job.directory.under_review()) {}

  // This generation cannot go on, and the next has to start from a checkpoint.
  void RequireRollback() { must_roll_back_ = true; }
  [[nodiscard]] bool must_roll_back() const { return must_roll_back_; }
  // The same, for this reason.
  void OnEveryCopyLost() { must_roll_back_ = lost_every_copy_ = true; }
  [[nodiscard]] bool lost_every_copy() const { return lost_every_copy_; }
  void OnNewGeneration() { must_roll_back_ = lost_every_copy_ = has_run_ = false; }
  // Call on every turn.
  void Observe() { has_run_ = has_run_ || Intact(); }
  // This coordinator has seen this generation hold its whole state.
  [[nodiscard]] bool has_run() const { return has_run_; }

  // All of them in order, or none if one is not connected.
  [[nodiscard]] std::optional<std::vector<const Member*>> Servers() const;
  // Set once a server's death no longer ends the generation, since others have its chunks.
  [[nodiscard]] std::optional<ServerPicker> Failover() const;
  // The process that plays that holder of the open group or of the generation, if it is connected
  // and has taken that part.
  [[nodiscard]] const Member* Playing(const HolderSpec& holder) const;
  // Null unless a group is open, and its first member is there with the state.
  [[nodiscard]] const Member* FirstMember() const;
  // The process that has the step leader, or null.
  [[nodiscard]] const Member* Leader() const;
  [[nodiscard]] GroupPicker::Scene Scene() const;

  [[nodiscard]] bool HoldsItsShard(const Member& server) const;
  // It has been told that more is durable than is, and has let go of that.
  [[nodiscard]] bool HasOutrunTheDisk(const Member& member) const;
  [[nodiscard]] bool ServersAreIntact() const;
  // Every chunk has a holder that is there.
  [[nodiscard]] bool Intact() const;
  [[nodiscard]] bool WorkersAreIntact() const;
  [[nodiscard]] bool HasLostState() const;
  // The members that are about to exit, and would take the only copy of some state along.
  [[nodiscard]] std::vector<const Member*> LeavingHolders() const;
  // Whether workers that stay are copying what those have.
  [[nodiscard]] bool IsHandingOver() const;

 private:
  const JobContext& job_;
  bool must_roll_back_;
  bool lost_every_copy_ = false;
  bool has_run_ = false;
};

}  // namespace paceline
