// The leader of a job whose every step is made of all its micro-batches.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/commit/checker.h"
#include "core/commit/dispatcher.h"
#include "core/commit/leader.h"
#include "core/state/shard.h"

namespace paceline {

class SyncLeader final : public Leader {
 public:
  SyncLeader(Environment& env, Fence fence, const pb::Plan& plan, const Holder& holder);

  void OnGroup(const pb::WorkerGroup& group) override;
  void FillReport(pb::Report& report) const override;

 private:
  void OnTrainer(TrainerId id, const pb::Roster::Trainer& trainer) override;
  void OnTrainerGone(TrainerId id) override;
  void OnVote(const pb::Vote& vote) override;
  void OnRecomputed(const pb::Recomputed& recomputed) override {
    checker_.OnRecomputed(recomputed);
  }
  void FollowPlan(const pb::Plan& plan) override { checker_.FollowPlan(plan, open_step()); }
  [[nodiscard]] bool CouldCount(const pb::TaskError& task_error) const override;
  void OnLastStepMoved(const pb::Plan& plan, bool paused) override;
  uint64_t CommittableSteps() override;
  void OnCommitted() override;
  Time Deal() override;
  [[nodiscard]] Duration patience() const override { return dispatcher_.patience(); }
  [[nodiscard]] std::string AwaitedWork() const override;

  void OpenStep();
  // Needs every voter to be ready.
  bool PassesChecks();
  void Send(const Dispatcher::Assignment& assignment, bool recompute);
  // Returns whether the micro-batch has any.
  bool SendCarried(LinkId worker, MicroBatch micro_batch);

  Agenda agenda_;
  bool needs_group_;
  Dispatcher dispatcher_;
  Checker checker_;

  // Of the open step.
  std::map<uint32_t, std::vector<bool>> holds_;  // By voter that sums, and by micro-batch.
  std::vector<uint32_t> holder_count_;           // How many of those hold each micro-batch.
};

}  // namespace paceline
