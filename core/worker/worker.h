// The worker: stands between its trainers and the network. It follows the coordinator's plan, keeps
// its trainers running, and has a Training for each generation.
#pragma once

#include <cstddef>
#include <deque>
#include <optional>

#include "core/membership/coordinator_link.h"
#include "core/runtime/loopback.h"
#include "core/runtime/node.h"
#include "core/worker/first_weights.h"
#include "core/worker/initializer.h"
#include "core/worker/trainer.h"
#include "core/worker/training.h"

namespace paceline {

class Worker final : public Node {
 public:
  Worker(Environment& env, TrainerHost& host, Identity identity, const pb::Endpoints& coordinator);

  Slice Place(LinkId link, const pb::Message& message, size_t bytes) override;
  void OnMessage(LinkId link, const pb::Message& message, Slice payload) override;
  void OnClosed(LinkId link) override;
  void OnTrainerExit(LinkId link, const TrainerExit& exit);
  // Hands its work back and exits. If it is the last to hold the weights, it first waits until a
  // checkpoint has all steps, or the coordinator gives that up.
  void OnTerminate() override { leaving_ = true; }
  Time Advance() override;
  void Describe(pb::Status& status) const override;
  void Measure(pb::Readings& readings) const override;
  [[nodiscard]] Timeouts timeouts() const override { return coordinator_.timeouts(); }

 private:
  // A field of the spec that this worker cannot follow to its new value, or null.
  [[nodiscard]] const char* ChangedField(const pb::Plan& plan) const;
  void FollowPlan();
  void FollowQuarantines(const pb::Plan& plan);
  // Whoever is to take that message. If nobody is, it closes the link.
  Holders* Admit(LinkId link, const pb::Message& message);
  void OnTrainerEvent(Trainer& trainer, std::optional<TaskResult> result);
  Time Work(const pb::Plan& plan);
  Time Report();
  void Describe(pb::Vitals& vitals) const;
  // As in CoordinatorLink.
  std::optional<ExitStatus> MayLeave(Time& next);
  Time Leave(ExitStatus status);
  Trainer* FindTrainer(LinkId link);
  // Null unless the worker is a holder itself.
  [[nodiscard]] const GroupMember* member() const {
    return training_ ? training_->exchange().member() : nullptr;
  }

  Loopback env_;
  TrainerHost& host_;
  CoordinatorLink coordinator_;
  std::deque<Trainer> trainers_;            // By local rank.
  std::optional<Initializer> initializer_;  // Until checkpoint 0 is durable.
  FirstWeights first_weights_{env_};
  std::optional<Training> training_;
  Step furthest_{};
  bool states_copies_ = false;  // In the spec that its trainers were first started with.
  bool leaving_ = false;
  bool quarantined_ = false;
  Time leave_by_ = kNever;  // Once it has been dismissed.
};

}  // namespace paceline
