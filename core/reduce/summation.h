// Where a step's gradient is summed, once a holder has every micro-batch of its own chunk.
//
// SoleSum is for a server, which needs no other holder's help. AllReduce and DeviceAllReduce are
// for a member of a group, which needs the others' means too.
#pragma once

#include <optional>
#include <vector>

#include "core/state/shard.h"

namespace paceline {

class Summation {
 public:
  struct Sum {
    pb::Ready ready;
    std::optional<std::vector<Floats>> means;  // As in Update.
  };

  virtual ~Summation() = default;
  // Call whenever the shard's accumulator is complete. Returns each step's sum once.
  virtual std::optional<Sum> Advance(Step step) = 0;
};

class SoleSum final : public Summation {
 public:
  // Of several copies of a chunk, only one `counts` towards the gradient's norm.
  SoleSum(Environment& env, const pb::JobSpec& spec, Shard& shard, bool counts)
      : shard_(shard), counts_(counts) {
    // Workers use a gradient's memory again once they have the weights of the copy that counts.
    const bool may_fuse = counts && !shard.declaration().replicated();
    if (may_fuse && spec.micro_batches() <= kMaxFusedMicroBatches) return;
    means_ = {{shard.range(), env.Allocate(shard.range().bytes(), Sharing::kPrivate)}};
  }

  std::optional<Sum> Advance(Step step) override {
    if (summed_ == step) return std::nullopt;
    const pb::Ready* ready = shard_.Reduce(means_ ? means_->front().values : Slice(), counts_);
    if (ready == nullptr) return std::nullopt;
    summed_ = step;
    Sum sum{*ready, means_};
    if (!counts_) sum.ready.clear_squares();
    return sum;
  }

 private:
  Shard& shard_;
  bool counts_;
  // None if it is quicker to sum again in the optimizer's loop.
  std::optional<std::vector<Floats>> means_;
  Step summed_{};
};

}  // namespace paceline
