// The truth about a job: what a plain loop in one process computes, step by step.
//
// It shares the kernels, the layout and the sample order with the real thing, which have tests of
// their own, and nothing of shards, messages, checkpoints, agendas or the merging of buffers.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/model/agenda.h"
#include "sim/job.h"
#include "sim/tables.h"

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

  [[nodiscard]] Step steps() const { return Step{steps_.size() - 1}; }
  // Without the end, and without results. Empty if the job declares its steps.
  [[nodiscard]] const std::vector<pb::Stage>& stages() const { return stages_; }
  // Whether those are the first of them, with results from the right weights. An end may follow.
  [[nodiscard]] bool BeginsWith(const Stages& stages) const;
  // From 0 to the job's last step.
  [[nodiscard]] const StepResult& at(uint64_t step) const { return steps_.at(step); }
  // After the last step.
  [[nodiscard]] std::span<const float> weights() const { return arrays_[0]; }
  [[nodiscard]] const std::vector<PlainTable>& tables() const { return tables_; }

 private:
  void Initialize();
  void Run(const Loop& loop, uint64_t steps);
  void Train(const SampleOrder& order, Step step, StepResult& result);
  void UpdateDense(uint32_t tensor, const pb::Hyperparameters& group, const kernels::Mean& gradient,
                   kernels::Clip clip);
  void Record(StepResult& result) const;

  const Job& job_;
  std::vector<std::vector<float>> arrays_;
  std::vector<float> momentum_;  // Of a trainer's optimizer, once it has made an update.
  std::vector<PlainTable> tables_;
  std::vector<uint64_t> updates_;
  std::vector<std::vector<float>> gradients_;
  std::vector<std::string> carried_;
  std::vector<StepResult> steps_;
  std::vector<pb::Stage> stages_;
};

}  // namespace paceline::sim
