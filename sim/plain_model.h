// Weights, tables and optimizer state in one piece, and the plainest way to take a step with them.
//
// It shares the kernels and the layout with the real thing, which have tests of their own, and
// nothing of shards, accumulates or the merging of buffers.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "sim/job.h"
#include "sim/tables.h"

namespace paceline::sim {

// Of a micro-batch. The opposite of a trainer's change can stand for one.
struct Gradient {
  std::vector<float> dense;
  RowUse rows;
  pb::Outcome outcome;
};

struct PlainModel {
  struct Stepped {
    double norm = 0;
    bool skipped = false;
  };

  // All zeros and without tables. `rules` has the job's tensors, and says how they are updated.
  PlainModel(const Job& job, const pb::Declaration& rules);

  // To the job's initial state.
  void Initialize();
  // What a trainer would compute at these weights.
  [[nodiscard]] Gradient Differentiate(const pb::Task& task) const;
  // By their weighted mean.
  Stepped Update(Step step, std::span<const Gradient> gradients);
  void AverageSharedBuffers(std::span<const float> other_weights);
  [[nodiscard]] uint64_t Digest() const;

  const Job* job;
  const pb::Declaration* rules;
  std::vector<std::vector<float>> arrays;
  std::vector<float> momentum;  // Of a trainer's optimizer, once it has made an update.
  std::vector<PlainTable> tables;
  std::vector<uint64_t> updates;
};

}  // namespace paceline::sim
