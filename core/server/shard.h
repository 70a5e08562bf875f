// One run of a model's blocks: their weights, their optimizer state, and the open step's gradients.
//
// A step goes Add() for each micro-batch, Measure(), Apply(). What comes out depends on the
// contributions alone: not on who sent them, in what order, how often, or where the shard ends.
//
// The weights are updated in place. That tears nothing that matters: a step is applied only once
// every shard holds all its micro-batches, so whoever still reads the old weights is computing a
// copy that can no longer count.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/model/layout.h"
#include "core/node/node.h"
#include "kernels/mean.h"

namespace paceline {

class Shard {
 public:
  // Shard `index` of `plan`, after the step of the plan's origin, with all arrays zero.
  Shard(Environment& env, const pb::Plan& plan, uint32_t index);

  // The last step that was applied. The open step is the next.
  [[nodiscard]] Step step() const { return step_; }
  [[nodiscard]] Range range() const { return range_; }
  // The weights, then the optimizer's state.
  [[nodiscard]] const std::vector<Slice>& arrays() const { return arrays_; }
  // How often each of the model's tensors has been updated.
  [[nodiscard]] const std::vector<uint64_t>& updates() const { return updates_; }
  // By micro-batch. Only the first shard is sent any.
  [[nodiscard]] const std::vector<std::string>& carried() const { return carried_; }
  void set_carried(std::vector<std::string> states);
  // What a micro-batch starts from after the last verdict, even if that has yet to be applied.
  [[nodiscard]] const std::string& CarriedAfter(const pb::Verdict& verdict,
                                                MicroBatch micro_batch) const;

  // Whether this is a missing micro-batch of the open step, computed at the current weights.
  [[nodiscard]] bool Wants(const pb::Push& push) const;
  // Memory to receive a gradient in. It is used again once nobody holds it.
  Slice LendBuffer();
  // Keeps a wanted gradient, unread, until Apply(). Fails with InvalidArgument if the push is
  // malformed, and with FailedPrecondition if trainers disagree on the hyperparameters.
  absl::Status Add(const pb::Push& push, Slice gradient);

  [[nodiscard]] std::vector<MicroBatch> Held() const;
  [[nodiscard]] bool complete() const { return held_ > 0 && held_ == first_->micro_batches(); }

  // These need a complete step.
  pb::Ready Measure();
  // All of the ledger's line that one shard knows. `skipped` says that no gradient had weight.
  [[nodiscard]] pb::StepRecord Record() const;
  void Apply(const pb::Verdict& verdict);

 private:
  struct Piece {
    pb::Push push;
    Slice gradient;
  };
  struct PooledBuffer {
    Slice memory;
    Step last_used{};
  };

  void OpenNextStep();
  [[nodiscard]] const pb::TensorInfo& InfoOf(uint32_t tensor) const;
  [[nodiscard]] double TotalWeight() const;
  // Points `terms_` at the micro-batches that have a gradient for `tensor`, from float `begin` on.
  void GatherTerms(uint32_t tensor, uint64_t begin);
  [[nodiscard]] float* At(const Slice& array, uint64_t position) const;

  Environment& env_;
  pb::Declaration declaration_;
  Layout layout_;
  Range range_;

  Step step_;
  std::vector<Slice> arrays_;
  std::vector<uint64_t> updates_;
  std::vector<std::string> carried_;

  std::vector<std::optional<Piece>> pieces_;
  uint32_t held_ = 0;
  const pb::Push* first_ = nullptr;  // The first to arrive; the others must agree with it.
  std::vector<PooledBuffer> pool_;
  // With many micro-batches, Measure() leaves their mean here so that Apply() need not sum again.
  Slice mean_;
  std::vector<kernels::Term> terms_;
};

}  // namespace paceline
