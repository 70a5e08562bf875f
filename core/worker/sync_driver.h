// The drivers of the modes whose every step is made of all its micro-batches.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "core/worker/driver.h"
#include "core/worker/learner.h"

namespace paceline {

// In `sync`, a micro-batch is one task on the worker's own weights.
class SyncDriver : public Driver {
 public:
  SyncDriver(DriverContext& context, Trainer& trainer) : Driver(context, trainer) {}

  void Watch() override;
  [[nodiscard]] bool BeginsEarly() const override { return trainer_.process().awaits_weights(); }
  void Advance(Step step) override;
  void OnResult(TaskResult result) override;
  void OnNewWeights(bool /*earlier*/) override { Void(); }
  [[nodiscard]] std::optional<Draft> Offered() const override;

 protected:
  [[nodiscard]] std::optional<Work> InHand() const override;
  [[nodiscard]] std::optional<Work> Contributing() const override {
    return is_recomputing_ ? std::nullopt : InHand();
  }
  void Enqueue(const pb::Assignment& assignment) override;
  [[nodiscard]] std::optional<Work> Blamed(const pb::Task& task) const override {
    return Work{Step{task.step()}, MicroBatch{task.micro_batch()}};
  }
  [[nodiscard]] virtual bool idle() const { return trainer_.idle(); }
  // Begins that micro-batch of the queue's step, from its carried state.
  virtual void Begin(MicroBatch micro_batch, const Slice& carried);
  // Sends the result in hand to the holders or, if it is a check's, its fingerprint to the leader.
  void Push(Gradient gradient);

  bool wants_fingerprints_ = false;  // Of the queue.

 private:
  // Nothing that the trainer has read of the weights is to count.
  void Void();
  // Names the micro-batch that a trainer may begin before it is through with that task.
  void Foretell(pb::Task& task) const;
  void SendRecomputed(const pb::Push& push);

  // The process that was given the last micro-batch, and its step.
  std::optional<std::pair<LinkId, Step>> last_reader_;
  std::optional<Work> first_;    // Of the latest step that it has been dealt any of.
  bool is_recomputing_ = false;  // The micro-batch in hand.
  uint64_t name_ = 0;            // Of its gradient.
  std::set<uint32_t> carrying_;  // The queue's micro-batches that start from carried state.
};

// In `diloco`, a micro-batch is a replica's round of local steps, and its gradient is their change.
class RoundDriver final : public SyncDriver {
 public:
  RoundDriver(DriverContext& context, Trainer& trainer);

  void Watch() override;
  [[nodiscard]] bool BeginsEarly() const override { return false; }
  void OnResult(TaskResult result) override { learner_->OnResult(std::move(result)); }
  void OnProceed(Step step) override { learner_->Reach(step); }
  void OnNewWeights(bool earlier) override;

 private:
  [[nodiscard]] std::optional<Work> InHand() const override { return learner_->work(); }
  [[nodiscard]] std::optional<Work> Blamed(const pb::Task& /*task*/) const override {
    return InHand();
  }
  [[nodiscard]] bool idle() const override { return trainer_.idle() && learner_->idle(); }
  void Begin(MicroBatch micro_batch, const Slice& carried) override;
  void Learn();

  std::unique_ptr<Learner> learner_;
};

}  // namespace paceline
