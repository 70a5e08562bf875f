#include "tools/audit/coverage.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace paceline {
namespace {

// In samples. However small an epoch is, it takes some time to open and close.
constexpr uint64_t kLeastEpochCost = 64;

uint64_t UsableSamples(const Loop& loop) {
  return std::min(loop.data_size, loop.BatchesAnEpoch() * loop.batch_size);
}

// From the start of the loop's first epoch.
uint64_t SamplesBefore(const Loop& loop, uint64_t local_step) {
  const uint64_t batches = loop.batch + (local_step - loop.step - 1);
  return batches / loop.BatchesAnEpoch() * UsableSamples(loop) +
         batches % loop.BatchesAnEpoch() * loop.batch_size;
}

}  // namespace

Coverage::Coverage(std::vector<Loop> loops, uint64_t seed, uint32_t micro_batches, uint64_t budget)
    : loops_(std::move(loops)), seed_(seed), micro_batches_(micro_batches), budget_(budget) {}

absl::StatusOr<uint64_t> Coverage::Add(Range local_steps,
                                       std::span<const MicroBatch> micro_batches) {
  const Loop& loop =
      *std::prev(std::ranges::lower_bound(loops_, local_steps.begin, {}, &Loop::step));
  const SampleOrder order(loop, seed_, micro_batches_);
  const Data data{loop.data_size, UsableSamples(loop)};
  Epochs& epochs = epochs_[data];
  const uint64_t before = totals_.counted;
  for (Step step{local_steps.begin}; step < local_steps.end; step = Next(step)) {
    const uint64_t number = order.Epoch(step);
    if (boost::icl::contains(epochs.whole, number)) {
      return absl::DataLossError(fmt::format("it uses epoch {}, which was already whole", number));
    }
    Epoch* epoch = Open(epochs, number, data.size);
    if (epoch == nullptr) {
      const uint64_t rest = SamplesBefore(loop, local_steps.end) - SamplesBefore(loop, step);
      totals_.uncounted += rest;
      return totals_.counted - before + rest;
    }
    for (const MicroBatch micro_batch : micro_batches) {
      for (const uint64_t sample : order.Samples(step, micro_batch)) {
        if (epoch->used[sample]) {
          return absl::DataLossError(
              fmt::format("micro-batch {} uses sample {} for the second time in epoch {}",
                          uint32_t{micro_batch}, sample, number));
        }
        epoch->used[sample] = true;
        ++epoch->count;
        ++totals_.counted;
      }
    }
    if (epoch->count < data.usable) continue;
    epochs.open.erase(number);
    epochs.whole.add(number);
    ++totals_.whole_epochs;
    totals_.dropped += data.size - data.usable;
  }
  return totals_.counted - before;
}

Coverage::Totals Coverage::totals() const {
  Totals totals = totals_;
  for (const auto& [data, epochs] : epochs_) {
    totals.unfinished_epochs += epochs.open.size();
    for (const auto& [number, epoch] : epochs.open) totals.unused += data.size - epoch.count;
  }
  return totals;
}

Coverage::Epoch* Coverage::Open(Epochs& epochs, uint64_t number, uint64_t size) {
  if (const auto found = epochs.open.find(number); found != epochs.open.end()) {
    return &found->second;
  }
  const uint64_t cost = std::max(size, kLeastEpochCost);
  if (cost > budget_) return nullptr;
  budget_ -= cost;
  return &(epochs.open[number] = {std::vector<bool>(size)});
}

}  // namespace paceline
