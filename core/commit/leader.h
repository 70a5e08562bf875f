// The step leader: deals out micro-batches, and commits each step once every holder has voted that
// it is ready. This class is what all modes have in common.
//
// It lives in the first server, whose loss rolls the job back anyway, so neither a step nor a
// worker's death has to wait for the coordinator. Without servers it lives in a group's first
// member, and ends with that group. So it does if each chunk is on several servers.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/commit/boundary.h"
#include "core/commit/decision.h"
#include "core/commit/dispatcher.h"
#include "core/commit/holder.h"
#include "core/commit/task_errors.h"
#include "core/model/agenda.h"
#include "core/runtime/node.h"

namespace paceline {

class Leader {
 public:
  Leader(const Leader&) = delete;
  Leader& operator=(const Leader&) = delete;
  virtual ~Leader() = default;

  // From now on, these members vote in place of the last group's.
  virtual void OnGroup(const pb::WorkerGroup& /*group*/) {}

  // Takes rosters, task errors, checks' results and votes, and passes partial results on.
  void OnMessage(LinkId link, const pb::Message& message);
  void OnClosed(LinkId link);

  // Commits a step if it can, and deals out work. Each holder with a link is sent the decision.
  // Returns when to call again.
  Time Advance(const pb::Plan& plan, bool ledger_has_room);

  // Adds why the job cannot go on, and whom the open step awaits if that has taken unusually long.
  virtual void FillReport(pb::Report& report) const;
  // Adds whom it awaits at this moment.
  void DescribeNow(pb::Vitals& vitals) const;

 protected:
  struct Voter {
    std::string name;
    uint32_t server = 0;  // Its index, if it is one.
    LinkId link = LinkId::kNone;
    bool informed = false;  // It has been sent the current decision.
    std::optional<pb::Ready> ready;
    std::optional<pb::StateChecksums> state;
  };

  // Goes on from the last decision of `holder`, which is the one in its own process.
  Leader(Environment& env, Fence fence, const pb::Plan& plan, const Holder& holder);

  virtual void OnTrainer(TrainerId id, const pb::Roster::Trainer& trainer) = 0;
  virtual void OnTrainerGone(TrainerId id) = 0;
  virtual void OnVote(const pb::Vote& vote) = 0;
  virtual void OnRecomputed(const pb::Recomputed& /*recomputed*/) {}
  // Call whenever the plan or the open step may have changed.
  virtual void FollowPlan(const pb::Plan& /*plan*/) {}
  // Work that could no longer count may have run on torn weights, so its errors mean nothing.
  [[nodiscard]] virtual bool CouldCount(const pb::TaskError& task_error) const = 0;
  // The program has begun or closed a loop. `paused` says that there was or is no step to take.
  virtual void OnLastStepMoved(const pb::Plan& /*plan*/, bool /*paused*/) {}
  // How many steps a commit would make now, with every voter's `ready` set for it; or 0.
  virtual uint64_t CommittableSteps() = 0;
  virtual void OnCommitted() = 0;
  // Returns when to call again.
  virtual Time Deal() = 0;
  // How long a step may take before it is late.
  [[nodiscard]] virtual Duration patience() const = 0;
  [[nodiscard]] virtual std::string AwaitedWork() const = 0;

  // Has a snapshot ordered as soon as one can be.
  void WantSnapshot() { wants_snapshot_ = true; }
  [[nodiscard]] Step open_step() const { return Step{decision_.step() + 1}; }

  Environment& env_;
  Fence fence_;
  const Shard& shard_;
  const Snapshotter& snapshotter_;
  size_t servers_ = 0;  // The voters that are servers' copies of chunks.
  Step last_step_;      // Of the job, as far as its program has shown.
  pb::Decision decision_;
  Time opened_;
  std::vector<Voter> voters_;  // The servers, then a group's members.
  TaskErrors task_errors_;
  Boundary boundary_;

 private:
  struct Worker {
    uint64_t sequence = 0;
    std::vector<TrainerId> trainers;
  };

  void OnRoster(LinkId link, const pb::Roster& roster);
  // Halts the job if the open step would take its tables past a budget. Returns false then, and
  // while only the rows that are kept for a checkpoint or for a newcomer are in the way.
  bool CheckRoom(const pb::Allowance& allowance);
  void Commit(uint64_t steps);
  void MaybeOrderSnapshot(const pb::Plan& plan, uint64_t just_committed);
  void InformVoters();
  // Whether a pause or a halt is in force. Replicas first have to finish a step of their own.
  [[nodiscard]] bool stopped() const { return (pause_ != 0 || halt_) && boundary_.reached(); }
  [[nodiscard]] Time StalledAt() const;
  [[nodiscard]] std::string Awaited() const;

  double clip_grad_norm_;
  Timeouts timeouts_;
  uint64_t pause_ = 0;  // The number of the plan's pause, or 0.
  bool wants_snapshot_ = false;
  bool ledger_has_room_ = true;
  bool tables_lack_room_ = false;
  std::optional<pb::Halt> halt_;
  std::map<LinkId, Worker> workers_;
};

}  // namespace paceline
