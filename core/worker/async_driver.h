// The driver of `async` and `easgd`. The leader grants the trainer a run of batches. The trainer
// reads a copy of the weights for itself, and its one push for the run counts whenever it arrives.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "core/worker/driver.h"
#include "core/worker/learner.h"

namespace paceline {

class AsyncDriver final : public Driver {
 public:
  AsyncDriver(DriverContext& context, Trainer& trainer);

  void Watch() override { learner_->Watch(); }
  void Advance(Step step) override;
  void OnResult(TaskResult result) override { learner_->OnResult(std::move(result)); }
  void OnProceed(Step step) override { learner_->Reach(step); }

 private:
  [[nodiscard]] std::optional<Work> InHand() const override { return learner_->work(); }
  void Enqueue(const pb::Assignment& assignment) override;
  void OnWithdrawn() override;
  void Annotate(pb::Roster::Trainer& entry) const override {
    if (pushed_) entry.set_pushed(*pushed_);
  }
  // Returns whether the learner has been given the weights that it wants.
  bool ReadWeights();

  std::unique_ptr<Learner> learner_;
  pb::Assignment grant_;
  bool reading_ = false;
  std::optional<Step> pushed_;    // For that grant, from the weights of this step.
  std::set<uint64_t> in_flight_;  // Pushes that a server may still be reading.
  uint64_t pushes_ = 0;
};

}  // namespace paceline
