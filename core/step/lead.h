// Runs the steps: hands out the work, and commits each step once every shard is ready for it. This
// is what all modes have in common.
//
// It lives in the first server, whose loss rolls the job back anyway, so neither a step nor a
// worker's death has to wait for the coordinator. Without servers it lives in a lineup's first
// member, and ends with that lineup.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/model/agenda.h"
#include "core/node/node.h"
#include "core/shard/snapshotter.h"
#include "core/step/dispatcher.h"
#include "core/step/mishaps.h"
#include "core/step/verdict.h"

namespace paceline {

class Lead {
 public:
  Lead(const Lead&) = delete;
  Lead& operator=(const Lead&) = delete;
  virtual ~Lead() = default;

  // From now on, these members follow in place of any before.
  virtual void OnLineup(const pb::Lineup& /*lineup*/) {}

  // Takes rosters, mishaps and holdings. `link` is none for a server's own shard.
  void OnMessage(LinkId link, const pb::Message& message);
  void OnClosed(LinkId link);

  // Commits a step if it can, and deals out work. Each shard with a link is sent the verdict.
  // Returns when to call again.
  Time Advance(const pb::Plan& plan, bool ledger_has_room);

  [[nodiscard]] const pb::Verdict& verdict() const { return verdict_; }
  // Adds why the job cannot go on, and whom the open step awaits if that has taken unusually long.
  virtual void Describe(pb::Report& report) const;
  // Adds whom it awaits at this moment.
  void DescribeNow(pb::Vitals& vitals) const;

 protected:
  struct Follower {
    std::string name;
    LinkId link = LinkId::kNone;
    bool informed = false;  // Of the current verdict.
    std::optional<pb::Ready> ready;
  };

  // Goes on from `last`. `snapshotter` is its own process's.
  Lead(Environment& env, Fence fence, const pb::Plan& plan, pb::Verdict last,
       const Snapshotter& snapshotter);

  virtual void OnTrainer(TrainerId id, const pb::Roster::Trainer& trainer) = 0;
  virtual void OnTrainerGone(TrainerId id) = 0;
  virtual void OnHolding(const pb::Holding& holding) = 0;
  // Work that could no longer count may have run on torn weights, so its errors mean nothing.
  [[nodiscard]] virtual bool CouldCount(const pb::Mishap& mishap) const = 0;
  // The program has begun a loop. `paused` says that the last one was over.
  virtual void OnMoreSteps(const pb::Plan& /*plan*/, bool /*paused*/) {}
  // How many steps a commit would make now, with every follower's `ready` set for it; or 0.
  virtual uint64_t Propose() = 0;
  virtual void OnCommitted() = 0;
  // Returns when to call again.
  virtual Time Deal() = 0;
  // How long a step may take before it is late.
  [[nodiscard]] virtual Duration patience() const = 0;
  [[nodiscard]] virtual std::string AwaitedWork() const = 0;

  void OrderSnapshot();
  [[nodiscard]] Step open_step() const { return Step{verdict_.step() + 1}; }

  Environment& env_;
  Fence fence_;
  const Snapshotter& snapshotter_;
  size_t servers_;
  Step last_step_;  // So far.
  pb::Verdict verdict_;
  Time opened_;
  std::vector<Follower> shards_;  // The servers, then a lineup's members.
  Mishaps mishaps_;

 private:
  struct Worker {
    uint64_t sequence = 0;
    std::vector<TrainerId> trainers;
  };

  void OnRoster(LinkId link, const pb::Roster& roster);
  // Halts the job if the open step would take its tables past a budget. Returns false then, and
  // while only a checkpoint that is being written is in the way.
  bool CheckRoom(const pb::Allowance& allowance);
  void Commit(uint64_t steps);
  void InformFollowers();
  [[nodiscard]] Time StalledAt() const;
  [[nodiscard]] std::string Awaited() const;

  double clip_grad_norm_;
  bool ledger_has_room_ = true;
  bool lacks_room_ = false;
  std::optional<pb::Halt> halt_;
  std::map<LinkId, Worker> workers_;
};

}  // namespace paceline
