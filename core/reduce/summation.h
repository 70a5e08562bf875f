// Where a step's gradient is summed, once a holder has every micro-batch of its own chunk.
//
// SoleSum is for a server, which needs no other holder's help. AllReduce and DeviceAllReduce are
// for a member of a group, which needs the others' means too.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/reduce/early_mean.h"
#include "core/state/shard.h"

namespace paceline {

class Summation {
 public:
  struct Sum {
    pb::Ready ready;
    std::optional<std::vector<Floats>> means;  // As in Update.
  };

  virtual ~Summation() = default;
  // May be called while the shard's accumulator is not complete, with the drafts that have come.
  virtual void SumAhead(Step step, std::span<const Draft> drafts) = 0;
  // Call whenever the shard's accumulator is complete. Returns each step's sum once.
  virtual std::optional<Sum> Advance(Step step) = 0;
};

class SoleSum final : public Summation {
 public:
  // Of several copies of a chunk, only one `counts` towards the gradient's norm.
  SoleSum(Environment& env, const pb::JobSpec& spec, Shard& shard, bool counts)
      : shard_(shard), counts_(counts), early_(env, spec, shard) {
    // Workers use a gradient's memory again once they have the weights of the copy that counts.
    const bool may_fuse = counts && !shard.declaration().replicated();
    if (may_fuse && spec.micro_batches() <= kMaxFusedMicroBatches) return;
    means_ = {{shard.range(), env.Allocate(shard.range().bytes(), Sharing::kPrivate)}};
  }

  void SumAhead(Step /*step*/, std::span<const Draft> drafts) override {
    early_.Advance(drafts, mean());
  }

  std::optional<Sum> Advance(Step step) override {
    if (summed_ == step) return std::nullopt;
    const PartialSum* done = early_.Settle();
    const pb::Ready* ready = done != nullptr ? shard_.Reduce(mean(), counts_, *done) : nullptr;
    if (ready == nullptr) return std::nullopt;
    summed_ = step;
    Sum sum{*ready, means_};
    if (!counts_) sum.ready.clear_squares();
    return sum;
  }

 private:
  [[nodiscard]] Slice mean() const { return means_ ? means_->front().values : Slice(); }

  Shard& shard_;
  bool counts_;
  // None if it is quicker to sum again in the optimizer's loop.
  std::optional<std::vector<Floats>> means_;
  Step summed_{};
  EarlyMean early_;
};

}  // namespace paceline
