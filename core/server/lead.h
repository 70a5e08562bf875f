// Runs a generation's steps, from inside its first server: deals out each step's micro-batches,
// and commits the step once every shard is ready for it.
//
// The loss of any server rolls the job back, so having one of them decide adds no way to fail. And
// neither a step nor a worker's death has to wait for the coordinator.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/model/agenda.h"
#include "core/node/node.h"
#include "core/server/backlog.h"
#include "core/server/dispatcher.h"
#include "core/server/shard.h"
#include "core/server/snapshotter.h"

namespace paceline {

class Lead {
 public:
  // `shard` and `snapshotter` are the server's own, of shard 0.
  Lead(Environment& env, Fence fence, const pb::Plan& plan, const Shard& shard,
       const Snapshotter& snapshotter);

  void OnRoster(LinkId link, const pb::Roster& roster);
  void OnMishap(const pb::Mishap& mishap);
  // `link` is none for the server's own shard.
  void OnHolding(LinkId link, const pb::Holding& holding);
  void OnClosed(LinkId link);

  // Commits the open step if it can, and deals out work. Other shards are sent the verdict; the
  // caller must carry it out on its own. Returns when to call again.
  Time Advance(const pb::Plan& plan, const pb::Durable& durable);

  [[nodiscard]] const pb::Verdict& verdict() const { return verdict_; }
  Backlog& backlog() { return backlog_; }
  // Why the job cannot go on, or empty.
  [[nodiscard]] const std::string& failure() const { return failure_; }
  // Whom the open step awaits, once that has taken unusually long, or else empty.
  [[nodiscard]] std::string Awaited() const;

 private:
  struct Follower {
    LinkId link = LinkId::kNone;
    bool informed = false;  // Of the current verdict.
    std::vector<bool> holds;
    std::optional<pb::Ready> ready;
  };
  struct Worker {
    uint64_t sequence = 0;
    std::vector<TrainerId> trainers;
  };

  void FollowStages(const pb::Plan& plan);
  void OpenNextStep();
  [[nodiscard]] bool AllReady() const;
  void Commit();
  void OrderSnapshot();
  void InformFollowers();
  void Deal();
  // Returns whether the micro-batch has any.
  bool SendCarried(LinkId worker, MicroBatch micro_batch);
  [[nodiscard]] Step open_step() const { return Step{verdict_.step() + 1}; }
  [[nodiscard]] Time StalledAt() const;

  Environment& env_;
  Fence fence_;
  const Shard& shard_;
  const Snapshotter& snapshotter_;
  Agenda agenda_;
  Step last_step_;  // So far.
  double clip_grad_norm_;

  pb::Verdict verdict_;
  Backlog backlog_;
  std::string failure_;
  std::vector<Follower> shards_;
  std::map<LinkId, Worker> workers_;
  Dispatcher dispatcher_;

  // Of the open step.
  Time opened_{};
  std::vector<uint32_t> holders_;  // How many shards hold each micro-batch.
  std::map<MicroBatch, std::set<uint64_t>> failed_attempts_;
};

}  // namespace paceline
