// The truth about a job: what a plain loop in one process computes, step by step.
//
// It shares the kernels, the layout and the sample order with the real thing, which have tests of
// their own, and nothing of shards, messages or checkpoints.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "sim/job.h"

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
    uint64_t samples = 0;
    double norm = 0;
    bool skipped = false;
    // The state after it.
    std::vector<Fingerprint> arrays;
    std::vector<uint64_t> updates;
    uint64_t digest = 0;
  };

  explicit Reference(const Job& job);

  // From 0 to the job's last step.
  [[nodiscard]] const StepResult& at(uint64_t step) const { return steps_.at(step); }
  // After the last step.
  [[nodiscard]] std::span<const float> weights() const { return arrays_[0]; }

 private:
  void Train(Step step, StepResult& result);
  void Record(StepResult& result) const;

  const Job& job_;
  std::vector<std::vector<float>> arrays_;
  std::vector<uint64_t> updates_;
  std::vector<std::vector<float>> gradients_;
  std::vector<StepResult> steps_;
};

}  // namespace paceline::sim
