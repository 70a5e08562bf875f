// Sums a worker's gradients before they cross the network.
//
// Only a whole subtree can be summed without changing a bit. So a gradient waits for the largest
// one around it that this worker is computing all of, but not for a trainer that is late.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "core/reduce/outbox.h"
#include "core/runtime/background.h"
#include "core/runtime/buffer_pool.h"
#include "core/state/accumulator.h"

namespace paceline {

class Aggregator {
 public:
  // The micro-batches of the same step that this worker has yet to finish.
  using Expected = std::set<uint32_t>;

  Aggregator(Environment& env, const pb::Plan& plan, Outbox& outbox);

  // Whether that micro-batch, of so many, would be sent by itself.
  [[nodiscard]] bool IsAlone(MicroBatch micro_batch, uint32_t micro_batches,
                             const Expected& expected) const;
  // For one micro-batch of the step that is open, whose trainer took `took`. Its rows must be
  // valid.
  void Add(Gradient gradient, Outbox::Stream stream, const Expected& expected, Duration took);
  void SendAlone(Gradient gradient, Outbox::Stream stream);
  [[nodiscard]] bool Has(Step step, MicroBatch micro_batch) const;
  [[nodiscard]] bool empty() const { return held_.empty() && !summing_.busy(); }
  // Whether a background task is still at a gradient that has been dropped. Until it is through, no
  // trainer may write its next one, perhaps into the same memory.
  [[nodiscard]] bool lingers() const { return (summing_.running() && !sum_) || outbox_.lingers(); }

  // Sends on whatever has no more to wait for. Returns when to call again.
  Time Flush(const Expected& expected);

  // As in Outbox.
  void DropThrough(Step step);
  void Abandon();

 private:
  [[nodiscard]] Range SubtreeAround(uint32_t micro_batch, uint32_t micro_batches,
                                    const Expected& expected) const;
  // Moves the subtree from `held_` to the outbox, or into a sum that is then under way.
  void BeginSum(Range subtree);
  // Returns false while a sum is under way.
  bool FinishSum();

  Environment& env_;
  Outbox& outbox_;
  pb::Declaration declaration_;
  Layout layout_;
  RowFormat row_format_;
  Accumulator accumulator_;
  BufferPool sums_;
  BufferPool rows_;

  Step step_{};
  std::map<uint32_t, Gradient> held_;
  Time deadline_{};
  std::optional<Gradient> sum_;  // That is being made, unless it has been dropped.
  Background<> summing_;
};

}  // namespace paceline
