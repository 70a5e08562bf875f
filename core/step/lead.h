// Runs the steps: deals out each one's micro-batches, and commits it once every shard is ready.
//
// It lives in the first server, whose loss rolls the job back anyway, so neither a step nor a
// worker's death has to wait for the coordinator. Without servers it lives in a lineup's first
// member, and ends with that lineup.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/model/agenda.h"
#include "core/node/node.h"
#include "core/shard/shard.h"
#include "core/shard/snapshotter.h"
#include "core/step/dispatcher.h"
#include "core/step/mishaps.h"

namespace paceline {

// Whether `verdict` is the later one.
inline bool Supersedes(const pb::Verdict& verdict, const pb::Verdict& other) {
  return std::pair(verdict.step(), verdict.snapshot_step()) >
         std::pair(other.step(), other.snapshot_step());
}

class Lead {
 public:
  // Goes on from `last`. `shard` and `snapshotter` are its own process's.
  Lead(Environment& env, Fence fence, const pb::Plan& plan, pb::Verdict last, const Shard& shard,
       const Snapshotter& snapshotter);

  // From now on, these members follow in place of any before.
  void OnLineup(const pb::Lineup& lineup);

  // Takes rosters, mishaps and holdings. `link` is none for a server's own shard.
  void OnMessage(LinkId link, const pb::Message& message);
  void OnClosed(LinkId link);

  // Commits the open step if it can, and deals out work. Each shard with a link is sent the
  // verdict. Returns when to call again.
  Time Advance(const pb::Plan& plan, bool ledger_has_room);

  [[nodiscard]] const pb::Verdict& verdict() const { return verdict_; }
  // Adds why the job cannot go on, and whom the open step awaits if that has taken unusually long.
  void Describe(pb::Report& report) const;

 private:
  struct Follower {
    std::string name;
    LinkId link = LinkId::kNone;
    bool informed = false;  // Of the current verdict.
    std::vector<bool> holds;
    std::optional<pb::Ready> ready;
  };
  struct Worker {
    uint64_t sequence = 0;
    std::vector<TrainerId> trainers;
  };

  void OnRoster(LinkId link, const pb::Roster& roster);
  void OnMishap(const pb::Mishap& mishap);
  void OnHolding(LinkId link, const pb::Holding& holding);

  void FollowStages(const pb::Plan& plan);
  void OpenNextStep();
  [[nodiscard]] bool AllReady() const;
  // Halts the job if the open step would take its tables past a budget. Returns false then, and
  // while only a checkpoint that is being written is in the way.
  bool CheckRoom(const pb::Allowance& allowance);
  void Commit();
  void OrderSnapshot();
  void InformFollowers();
  void Deal();
  // Returns whether the micro-batch has any.
  bool SendCarried(LinkId worker, MicroBatch micro_batch);
  [[nodiscard]] Step open_step() const { return Step{verdict_.step() + 1}; }
  [[nodiscard]] Time StalledAt() const;
  [[nodiscard]] std::string Awaited() const;

  Environment& env_;
  Fence fence_;
  const Shard& shard_;
  const Snapshotter& snapshotter_;
  Agenda agenda_;
  Step last_step_;  // So far.
  double clip_grad_norm_;
  size_t servers_;
  bool needs_lineup_;

  pb::Verdict verdict_;
  bool ledger_has_room_ = true;
  Mishaps mishaps_;
  std::optional<pb::Halt> halt_;
  std::vector<Follower> shards_;  // The servers, then the lineup's members.
  std::map<LinkId, Worker> workers_;
  Dispatcher dispatcher_;

  // Of the open step.
  Time opened_{};
  std::vector<uint32_t> holders_;  // How many shards hold each micro-batch.
};

}  // namespace paceline
