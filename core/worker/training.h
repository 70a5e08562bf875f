// One generation of a worker: its exchange with the holders, a driver for each trainer, and the
// roster by which it offers those trainers to the step leader.
#pragma once

#include <cstddef>
#include <deque>
#include <optional>

#include "core/worker/driver.h"
#include "core/worker/exchange.h"
#include "core/worker/optimizer_tasks.h"
#include "core/worker/program_guide.h"
#include "core/worker/replica_calls.h"
#include "core/worker/requests.h"
#include "core/worker/roster_sender.h"

namespace paceline {

class Training {
 public:
  // For the present plan, which must be open. `env` must let the worker dial itself.
  Training(Environment& env, CoordinatorLink& coordinator, std::deque<Trainer>& trainers,
           FirstWeights& first_weights);

  void FollowPlan();
  // As in Node, for a message that `receiver` has admitted.
  Slice Place(Holders& receiver, LinkId link, const pb::Message& message, size_t bytes);
  void OnMessage(Holders& receiver, LinkId link, const pb::Message& message, Slice payload);
  void OnClosed(LinkId link);

  void OnResult(Trainer& trainer, TaskResult result);
  // A replica has just sent the state of some of its tensors.
  void OnDeposit(Trainer& trainer);
  void OnLateSave(Trainer& trainer, const Slice& payload);
  void OnAlive(const Trainer& trainer);
  void ServeFinalWeights(const pb::Extent& extent) { guide_->ServeFinalWeights(extent); }
  void Withdraw(const Trainer& trainer) { context_.drivers[trainer.local_rank()]->Withdraw(); }

  // A worker that is `leaving` takes no new work. `furthest` is the job's highest step so far.
  Time Advance(bool leaving, Step furthest);

  void FillReport(pb::Report& report) const;
  void Describe(pb::Vitals& vitals) const;
  [[nodiscard]] Fence fence() const { return fence_; }
  Exchange& exchange() { return exchange_; }
  [[nodiscard]] const Exchange& exchange() const { return exchange_; }

 private:
  void WithdrawAll();
  void SendAhead();
  // Returns when to call again.
  Time SendRoster(bool offers);

  std::deque<Trainer>& trainers_;
  Fence fence_;
  Exchange exchange_;
  DriverContext context_;
  Step last_step_;                     // Of the context's agenda.
  std::optional<ProgramGuide> guide_;  // Never empty.
  std::optional<OptimizerTasks> optimizer_tasks_;
  std::optional<ReplicaCalls> replica_calls_;
  Requests requests_;
  RosterSender roster_;
};

}  // namespace paceline
