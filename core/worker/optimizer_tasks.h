// Gives a group member's trainers their tasks for their own optimizer and for reductions on their
// devices, and notices when those trainers hold the group up or lose its state.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/runtime/restart_budget.h"
#include "core/worker/driver.h"
#include "core/worker/group_member.h"
#include "core/worker/replica_watch.h"
#include "core/worker/trainer.h"

namespace paceline {

class OptimizerTasks {
 public:
  // For a model that has an optimizer of its own. Keeps the references.
  OptimizerTasks(DriverContext& context, std::deque<Trainer>& trainers);

  void Advance();
  void OnTaskDone(const Trainer& trainer, const TaskResult& result);
  void OnLateSave(Trainer& trainer, const Slice& payload);
  void OnAlive(const Trainer& trainer);

  // As in ReplicaWatch.
  [[nodiscard]] bool held() const { return replicas_ && replicas_->IsHeld(context_.plan()); }
  void FillReport(pb::Report& report) const;
  void Describe(pb::Vitals& vitals) const;

 private:
  // Has the member leave its group if the optimizer's state, or the devices' sum, is lost.
  void CheckForLosses(int32_t backoff_limit);
  [[nodiscard]] bool IsLate(const Trainer& trainer);
  void GiveTask(Trainer& trainer);
  // Null unless the member has the state.
  [[nodiscard]] OptimizerSite* site() const {
    return member_.holder() != nullptr ? &member_.holder()->optimizer() : nullptr;
  }

  DriverContext& context_;
  Environment& env_;
  GroupMember& member_;
  bool on_devices_;
  std::vector<Trainer*> trainers_;  // Those that run the optimizer.
  std::optional<ReplicaWatch> replicas_;
  std::set<const Trainer*> late_;  // With a micro-batch, for a reduction among devices.
  bool lagging_ = false;
  RestartBudget failed_reductions_;
  std::string failure_;
};

}  // namespace paceline
