// The lead of a job whose every step is made of all its micro-batches.
#pragma once

#include <string>
#include <vector>

#include "core/shard/shard.h"
#include "core/step/dispatcher.h"
#include "core/step/lead.h"

namespace paceline {

class LockstepLead final : public Lead {
 public:
  // `shard` is its own process's.
  LockstepLead(Environment& env, Fence fence, const pb::Plan& plan, pb::Verdict last,
               const Shard& shard, const Snapshotter& snapshotter);

  void OnLineup(const pb::Lineup& lineup) override;

 private:
  void OnTrainer(TrainerId id, const pb::Roster::Trainer& trainer) override;
  void OnTrainerGone(TrainerId id) override { dispatcher_.Remove(id); }
  void OnHolding(const pb::Holding& holding) override;
  [[nodiscard]] bool CouldCount(const pb::Mishap& mishap) const override;
  void OnMoreSteps(const pb::Plan& plan, bool paused) override;
  uint64_t Propose() override;
  void OnCommitted() override;
  Time Deal() override;
  [[nodiscard]] Duration patience() const override { return dispatcher_.patience(); }
  [[nodiscard]] std::string AwaitedWork() const override;

  void OpenStep();
  // Returns whether the micro-batch has any.
  bool SendCarried(LinkId worker, MicroBatch micro_batch);

  const Shard& shard_;
  Agenda agenda_;
  bool needs_lineup_;
  Dispatcher dispatcher_;

  // Of the open step.
  std::vector<std::vector<bool>> holds_;  // By shard and micro-batch.
  std::vector<uint32_t> holders_;         // How many shards hold each micro-batch.
};

}  // namespace paceline
