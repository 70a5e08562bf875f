// Data as a function: which samples, and which random numbers, belong to each micro-batch.
//
// An epoch visits every sample once. A step's batch does not depend on the number of micro-batches,
// and any step can be looked up in constant memory, without visiting the ones before.
#pragma once

#include <cstdint>
#include <vector>

#include "core/types.h"

namespace paceline {

namespace pb {
class Declaration;
class JobSpec;
}  // namespace pb

class SampleOrder {
 public:
  // The declaration must be valid, and the spec resolved.
  SampleOrder(const pb::Declaration& declaration, const pb::JobSpec& spec);

  [[nodiscard]] uint64_t BatchSize(Step step) const;
  // The job's `microBatches`, or fewer if the batch is short: the cuts stay where they are.
  [[nodiscard]] uint32_t MicroBatches(Step step) const;
  [[nodiscard]] std::vector<uint64_t> Samples(Step step, MicroBatch micro_batch) const;
  [[nodiscard]] uint64_t Seed(Step step, MicroBatch micro_batch) const;

 private:
  [[nodiscard]] uint64_t FirstPosition(Step step) const;
  [[nodiscard]] uint64_t Shuffle(uint64_t position, uint64_t key) const;

  uint64_t seed_;
  uint64_t data_size_;
  uint64_t batch_size_;
  uint64_t steps_per_epoch_;
  uint32_t micro_batches_;
  bool shuffle_;
};

}  // namespace paceline
