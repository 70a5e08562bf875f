// Where a step's gradient is summed, once a holder has every micro-batch of its own chunk.
//
// SoleSum is for the only holder of a chunk. AllReduce and DeviceAllReduce are for a holder of all
// chunks, which needs the others' means too.
#pragma once

#include <optional>
#include <vector>

#include "core/state/shard.h"

namespace paceline {

class Summation {
 public:
  struct Sum {
    pb::Ready ready;
    std::vector<Slice> means;  // As in Update.
  };

  virtual ~Summation() = default;
  // Call whenever the shard's accumulator is complete. Returns each step's sum once.
  virtual std::optional<Sum> Advance(Step step) = 0;
};

class SoleSum final : public Summation {
 public:
  SoleSum(Environment& env, const pb::JobSpec& spec, Shard& shard) : shard_(shard) {
    if (spec.micro_batches() <= kMaxFusedMicroBatches && !shard.declaration().replicated()) return;
    means_.push_back(env.Allocate(shard.range().bytes(), Sharing::kPrivate));
  }

  std::optional<Sum> Advance(Step step) override {
    if (summed_ == step) return std::nullopt;
    const pb::Ready* ready =
        shard_.Reduce(means_.empty() ? Slice() : means_[0], /*counts_rows=*/true);
    if (ready == nullptr) return std::nullopt;
    summed_ = step;
    return Sum{*ready, means_};
  }

 private:
  Shard& shard_;
  std::vector<Slice> means_;  // None if it is quicker to sum again in the optimizer's loop.
  Step summed_{};
};

}  // namespace paceline
