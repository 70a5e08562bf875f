// Takes a trainer that has weights of its own through a *local run*: from the job's weights, over
// some batches, to one push. What the run does is up to a subclass, in core/worker/learners.cc.
//
// All that a learner does to the trainer's model is a queue of background tasks, and the trainer
// gets its next task when that queue is empty.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/model/logged.h"
#include "core/runtime/background.h"
#include "core/runtime/buffer_pool.h"
#include "core/state/optimizer_site.h"
#include "core/worker/local_model.h"
#include "core/worker/trainer.h"

namespace paceline {

class Learner {
 public:
  struct Run {
    Step step{};  // The round or, in an asynchronous mode, the first batch.
    MicroBatch micro_batch{};
    Range batches;
    bool fingerprint = false;  // Its push is to have one.
  };

  static std::unique_ptr<Learner> Make(Environment& env, const pb::Plan& plan, Trainer& trainer);
  virtual ~Learner() = default;

  // Call on every turn. What a trainer has learnt ends with its process.
  void Watch();
  // The trainer is told that the job is at this step, so no later task may name an earlier one.
  void Reach(Step step) { furthest_batch_ = std::max<uint64_t>(furthest_batch_, step); }

  [[nodiscard]] bool idle() const { return !run_ && passes_.empty(); }
  // Needs idle(), and an idle trainer. `carried` is a replica's state.
  void Begin(Run run, const Slice& carried);
  [[nodiscard]] std::optional<std::pair<Step, MicroBatch>> work() const {
    return run_ ? std::optional(std::pair(run_->step, run_->micro_batch)) : std::nullopt;
  }
  // The trainer's task in hand, if any, will come to nothing.
  void Abandon();

  [[nodiscard]] bool wants_weights() const { return run_ && run_->wants_weights; }
  // Needs an idle trainer.
  void OnWeights(Step step, std::span<const Slice> weights);
  // Gives an idle trainer its next task. Returns the push once there is none, which ends the run.
  // Its rows are good only until the trainer's next task.
  std::optional<Gradient> Advance(const Agenda& agenda, bool chief);
  // For a micro-batch or an optimizer's task that has gone well.
  void OnResult(TaskResult result);

 protected:
  struct OpenRun : Run {
    uint64_t next_batch = 0;
    bool wants_weights = true;
    bool in_hand = false;  // The trainer is at one of this run's tasks.
    bool closing = false;  // It has had its last batch.
    bool exported = false;
    std::deque<OptimizerTask> optimizer_tasks;
    Gradient gradient;
    double weight = 0;
    double seconds = 0;
  };
  using Computed = std::shared_ptr<const TaskResult>;

  Learner(Environment& env, const pb::Plan& plan, Trainer& trainer);

  // A run goes through these in order. Each may queue passes and tasks, or want the weights.
  virtual void OnBegin(const Slice& /*carried*/) {}
  virtual void OnRead(const std::vector<Slice>& weights);
  virtual void OnGradient(const Computed& computed) { TakeLocalStep(computed, /*rho=*/0); }
  virtual void OnRecord(const TaskResult& computed, pb::StepRecord record) = 0;
  virtual void OnLastBatch() {}
  // Queues the making of the run's gradient, which by default is the opposite of its change.
  virtual void Export();
  virtual void Complete(Gradient& gradient) = 0;

  virtual void OnNewProcess() {}
  virtual void OnSaved(const Slice& /*state*/) {}
  // Last changes to a task that the trainer is about to get.
  virtual void Amend(pb::Task& /*task*/, Slice& /*payload*/) {}

  // Queues a pass over so many bytes, and what then follows on the loop unless the run is
  // abandoned.
  void Queue(uint64_t bytes, std::function<void()> work, std::function<void()> then = {});
  void TakeLocalStep(const Computed& computed, float rho);
  // Without a `decision`, it is the servers that will judge the gradient.
  void Record(const TaskResult& computed, const pb::Decision* decision);

  Environment& env_;
  LocalModel model_;
  BufferPool changes_;
  uint64_t furthest_batch_ = 0;
  std::optional<OpenRun> run_;

 private:
  struct Pass {
    uint64_t bytes = 0;
    std::function<void()> work;
    std::function<void()> then;
  };

  // Returns whether all passes are done.
  bool Settle();
  void Give(pb::Task task, Slice payload);
  Gradient Finish();

  Trainer& trainer_;
  ParameterGroups declared_;
  BufferPool outputs_;  // Only the trainer writes these.
  LinkId process_ = LinkId::kNone;
  Step read_{};  // The step of the job's weights, as last read.

  std::deque<Pass> passes_;
  LocalModel::Stepped stepped_;  // By the last pass that took a step.
  Background<> passing_;         // Its work uses the members above, and none of a subclass.
};

}  // namespace paceline
