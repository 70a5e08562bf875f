#include "core/model/sample_order.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/random.h"

namespace paceline {
namespace {

// Separate streams of one seed. Changing any of this file's arithmetic changes every job's result.
enum Stream : uint8_t { kShuffleStream = 1, kTaskStream = 2, kSampleStream = 3 };
constexpr uint64_t kFeistelRounds = 8;

}  // namespace

uint64_t SampleOrder::Epoch(Step step) const {
  return loop_.epoch + Batch(step) / loop_.BatchesAnEpoch();
}

uint64_t SampleOrder::BatchSize(Step step) const {
  return std::min(loop_.batch_size, loop_.data_size - FirstPosition(step));
}

uint32_t SampleOrder::MicroBatches(Step step) const {
  const uint64_t size = BatchSize(step);
  uint32_t count = micro_batches_;
  while (EvenCut(loop_.batch_size, micro_batches_, count - 1) >= size) --count;
  return count;
}

Range SampleOrder::Positions(Step step, MicroBatch micro_batch) const {
  const auto cut = [&](uint64_t i) {
    return FirstPosition(step) +
           std::min(BatchSize(step), EvenCut(loop_.batch_size, micro_batches_, i));
  };
  return {cut(micro_batch), cut(micro_batch + 1)};
}

std::vector<uint64_t> SampleOrder::Samples(Step step, MicroBatch micro_batch) const {
  const Range positions = Positions(step, micro_batch);
  const uint64_t key = Draw(seed_, kShuffleStream, Epoch(step));
  std::vector<uint64_t> samples;
  for (uint64_t i = positions.begin; i < positions.end; ++i) {
    samples.push_back(loop_.shuffle ? Shuffle(i, key) : i);
  }
  return samples;
}

uint64_t SampleOrder::SampleSeed(Step step, uint64_t position) const {
  return Draw(seed_, kSampleStream, Epoch(step), position);
}

uint64_t SampleOrder::FirstPosition(Step step) const {
  return Batch(step) % loop_.BatchesAnEpoch() * loop_.batch_size;
}

// A Feistel network permutes the numbers below a power of four. Applying it again until the result
// is a sample ("cycle walking") permutes the samples, in under four tries on average.
uint64_t SampleOrder::Shuffle(uint64_t position, uint64_t key) const {
  const uint64_t half_bits = (std::bit_width(loop_.data_size) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    uint64_t left = position >> half_bits;
    uint64_t right = position & mask;
    for (uint64_t round = 0; round < kFeistelRounds; ++round) {
      left ^= Scramble(key ^ (right * kFeistelRounds + round)) & mask;
      std::swap(left, right);
    }
    position = left << half_bits | right;
  } while (position >= loop_.data_size);
  return position;
}

uint64_t TaskSeed(uint64_t seed, Step step, MicroBatch micro_batch) {
  return Draw(seed, kTaskStream, step, micro_batch);
}

}  // namespace paceline
