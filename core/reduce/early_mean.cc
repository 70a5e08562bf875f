#include "core/reduce/early_mean.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace paceline {
namespace {

constexpr uint64_t kMostSkippedSteps = 31;

}  // namespace

EarlyMean::EarlyMean(Environment& env, const pb::JobSpec& spec, const Shard& shard)
    : env_(env), shard_(shard) {
  if (spec.gradients() == pb::GRADIENT_FORMAT_BF16) codec_.emplace(shard.declaration());
}

RangeSet EarlyMean::Advance(std::span<const Draft> drafts, const Slice& out) {
  if (!sum_ && (drafts.empty() || shard_.step() < resumes_after_)) return {};
  const Accumulator& accumulator = shard_.accumulator();
  const std::vector<const Gradient*> whole = accumulator.Gradients();
  if (!sum_) {
    auto terms = EarlySum::Cover({0, drafts[0].claim.micro_batches()}, {whole, drafts});
    if (!terms) return {};
    sum_.emplace(EarlySum::Tools{env_, shard_.layout(), codec_ ? &*codec_ : nullptr},
                 accumulator.chunk(), *std::move(terms), /*averages=*/true, out);
  }
  sum_->Advance({whole, drafts});
  return sum_->summed().floats;
}

const PartialSum* EarlyMean::Settle() {
  if (sum_ && !sum_->Settle()) return nullptr;
  if (const Step step = Next(shard_.step()); std::exchange(settled_, step) != step) done_ = {};
  if (!sum_) return &done_;
  if (sum_->IsBorneOutBy(shard_.accumulator())) {
    done_ = sum_->summed();
    steps_to_skip_ /= 2;
  } else if (!sum_->summed().floats.empty()) {
    resumes_after_ = settled_ + steps_to_skip_;
    steps_to_skip_ = std::min(2 * steps_to_skip_ + 1, kMostSkippedSteps);
  }
  sum_.reset();
  return &done_;
}

}  // namespace paceline
