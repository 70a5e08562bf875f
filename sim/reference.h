// The truth about a job: what a plain loop in one process computes, step by step.
//
// It shares the sample order with the real thing, and nothing of messages, checkpoints or agendas.
// If pushes count as they come, it knows only the stages ahead, and is told each step: see
// sim/async_checker.h.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/model/agenda.h"
#include "sim/job.h"
#include "sim/plain_model.h"

namespace paceline::sim {

// Stands for a flat array, by a hash of each block.
class Fingerprint {
 public:
  explicit Fingerprint(std::span<const float> array);
  // Whether `bytes` are exactly the array's floats in `range`, which is a run of whole blocks.
  [[nodiscard]] bool Matches(Range range, std::span<const std::byte> bytes) const;

 private:
  std::vector<uint64_t> blocks_;
};

class Reference {
 public:
  struct StepResult {
    // How it was made. Empty for step 0.
    std::vector<Fingerprint> gradients;
    std::vector<uint64_t> rows_read;  // Each micro-batch's digest.
    uint64_t samples = 0;
    double norm = 0;
    bool skipped = false;
    // The state after it.
    std::vector<Fingerprint> arrays;
    std::vector<uint64_t> updates;
    std::vector<std::string> carried;  // By micro-batch.
    uint64_t own_state = 0;            // The hash of what a trainer's optimizer would save.
    std::vector<uint64_t> sections;    // A hash of each.
    uint64_t digest = 0;
  };

  explicit Reference(const Job& job);

  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;

  [[nodiscard]] Step steps() const { return Step{rounds_.back()}; }
  // How many of them are known.
  [[nodiscard]] Step known() const { return Step{steps_.size() - 1}; }
  // Without the end, and without results. Empty if the job declares its steps.
  [[nodiscard]] const std::vector<pb::Stage>& stages() const { return stages_; }
  // Whether those are the first of them, with results from the right weights. An end may follow.
  [[nodiscard]] bool BeginsWith(const Stages& stages) const;
  // From 0 to the last that is known.
  [[nodiscard]] const StepResult& at(uint64_t step) const { return steps_.at(step); }
  // After that step.
  [[nodiscard]] std::span<const float> weights() const { return model_.arrays[0]; }
  [[nodiscard]] const std::vector<PlainTable>& tables() const { return model_.tables; }

  // These take a step as a trainer counts them. The job's step that it is a part of:
  [[nodiscard]] Step RoundOf(uint64_t batch) const;
  // The step that an error in it is held against:
  [[nodiscard]] Step BlamedFor(uint64_t batch) const;
  [[nodiscard]] const Loop& LoopOf(uint64_t batch) const;
  [[nodiscard]] pb::Task TaskFor(uint64_t batch, uint32_t micro_batch) const;
  // The step, if any, that the job fails at.
  [[nodiscard]] std::optional<Step> doomed_step() const;

  // If pushes count as they come. Without a gradient, the step changes nothing. An overtaken one
  // moves the shared buffers only halfway.
  const StepResult& Append(const Gradient* gradient, bool overtaken);
  void GoBackTo(uint64_t step);
  [[nodiscard]] std::span<const float> WeightsAt(uint64_t step) const {
    return history_.at(step).arrays[0];
  }

 private:
  void Run(const Loop& loop, uint64_t batches);
  void TakeStep(const SampleOrder& order, Step step);
  void TakeRound(const SampleOrder& order, Range batches);
  void Record(StepResult result, PlainModel::Stepped stepped);

  const Job& job_;
  pb::Declaration rules_;  // For what the servers are sent.
  PlainModel model_;
  std::vector<PlainModel> replicas_;  // In `diloco`, by micro-batch.
  std::vector<std::string> carried_;
  std::vector<std::string> packed_;  // That with a replica's state.
  std::vector<PlainModel> history_;  // By step, if pushes count as they come.
  std::vector<StepResult> steps_;
  std::vector<pb::Stage> stages_;
  std::vector<Loop> loops_;
  std::vector<uint64_t> rounds_ = {0};  // By batch.
};

}  // namespace paceline::sim
