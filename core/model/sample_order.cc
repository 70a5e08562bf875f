#include "core/model/sample_order.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/model/layout.h"
#include "core/random.h"
#include "proto/job.pb.h"
#include "proto/model.pb.h"

namespace paceline {
namespace {

// Separate streams of one seed. Changing any of this file's arithmetic changes every job's result.
enum Stream : uint8_t { kShuffleStream = 1, kTaskStream = 2 };
constexpr uint64_t kFeistelRounds = 8;

}  // namespace

SampleOrder::SampleOrder(const pb::Declaration& declaration, const pb::JobSpec& spec)
    : seed_(spec.seed()),
      data_size_(declaration.data_size()),
      batch_size_(declaration.batch_size()),
      steps_per_epoch_((data_size_ + (declaration.drop_last() ? 0 : batch_size_ - 1)) /
                       batch_size_),
      micro_batches_(spec.micro_batches()),
      shuffle_(declaration.shuffle()) {}

uint64_t SampleOrder::BatchSize(Step step) const {
  return std::min(batch_size_, data_size_ - FirstPosition(step));
}

uint32_t SampleOrder::MicroBatches(Step step) const {
  const uint64_t size = BatchSize(step);
  uint32_t count = micro_batches_;
  while (EvenCut(batch_size_, micro_batches_, count - 1) >= size) --count;
  return count;
}

std::vector<uint64_t> SampleOrder::Samples(Step step, MicroBatch micro_batch) const {
  const uint64_t first = FirstPosition(step);
  const uint64_t end =
      std::min(BatchSize(step), EvenCut(batch_size_, micro_batches_, micro_batch + 1));
  const uint64_t key = Draw(seed_, kShuffleStream, (step - 1) / steps_per_epoch_);
  std::vector<uint64_t> samples;
  for (uint64_t i = EvenCut(batch_size_, micro_batches_, micro_batch); i < end; ++i) {
    samples.push_back(shuffle_ ? Shuffle(first + i, key) : first + i);
  }
  return samples;
}

uint64_t SampleOrder::Seed(Step step, MicroBatch micro_batch) const {
  return Draw(seed_, kTaskStream, step, micro_batch);
}

uint64_t SampleOrder::FirstPosition(Step step) const {
  return (step - 1) % steps_per_epoch_ * batch_size_;
}

// A Feistel network permutes the numbers below a power of four. Applying it again until the result
// is a sample ("cycle walking") permutes the samples, in under four tries on average.
uint64_t SampleOrder::Shuffle(uint64_t position, uint64_t key) const {
  const uint64_t half_bits = (std::bit_width(data_size_) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    uint64_t left = position >> half_bits;
    uint64_t right = position & mask;
    for (uint64_t round = 0; round < kFeistelRounds; ++round) {
      left ^= Scramble(key ^ (right * kFeistelRounds + round)) & mask;
      std::swap(left, right);
    }
    position = left << half_bits | right;
  } while (position >= data_size_);
  return position;
}

}  // namespace paceline
