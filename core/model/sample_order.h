// Data as a function: which samples, and which random numbers, belong to each micro-batch.
//
// An epoch visits every sample once. A step's batch does not depend on the number of micro-batches,
// and any step can be looked up in constant memory, without visiting the ones before.
//
// libpaceline has this too, so that a trainer can load its data ahead. It depends on nothing.
#pragma once

#include <cstdint>
#include <vector>

#include "core/base/types.h"

namespace paceline {

// Consecutive steps over one set of data.
struct Loop {
  [[nodiscard]] uint64_t BatchesAnEpoch() const {
    return (data_size + (drop_last ? 0 : batch_size - 1)) / batch_size;
  }

  uint64_t step = 0;  // The steps before its first.
  uint64_t data_size = 0;
  uint64_t batch_size = 0;
  // Where its first step is, each from 0.
  uint64_t epoch = 0;
  uint64_t batch = 0;
  bool shuffle = false;
  bool drop_last = false;
};

class SampleOrder {
 public:
  // The loop must be valid. Every `step` below is one of its own.
  SampleOrder(const Loop& loop, uint64_t seed, uint32_t micro_batches)
      : loop_(loop), seed_(seed), micro_batches_(micro_batches) {}

  [[nodiscard]] uint64_t Epoch(Step step) const;
  [[nodiscard]] uint64_t BatchSize(Step step) const;
  // The job's `microBatches`, or fewer if the batch is short: the cuts stay where they are.
  [[nodiscard]] uint32_t MicroBatches(Step step) const;
  // Within the epoch.
  [[nodiscard]] Range Positions(Step step, MicroBatch micro_batch) const;
  [[nodiscard]] std::vector<uint64_t> Samples(Step step, MicroBatch micro_batch) const;
  // For what is drawn while the sample at that position is loaded.
  [[nodiscard]] uint64_t SampleSeed(Step step, uint64_t position) const;

 private:
  // Counted from the start of the loop's first epoch.
  [[nodiscard]] uint64_t Batch(Step step) const { return loop_.batch + (step - loop_.step - 1); }
  [[nodiscard]] uint64_t FirstPosition(Step step) const;
  [[nodiscard]] uint64_t Shuffle(uint64_t position, uint64_t key) const;

  Loop loop_;
  uint64_t seed_;
  uint32_t micro_batches_;
};

uint64_t TaskSeed(uint64_t seed, Step step, MicroBatch micro_batch);

}  // namespace paceline
