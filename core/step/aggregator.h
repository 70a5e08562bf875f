// Sums a worker's gradients before they cross the network.
//
// Only a whole subtree can be summed without changing a bit. So a gradient waits for the largest
// one around it that this worker is computing all of, but not for a trainer that is late.
#pragma once

#include <map>
#include <set>

#include "core/node/buffer_pool.h"
#include "core/step/outbox.h"
#include "core/step/tally.h"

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
  void Add(Parcel parcel, Outbox::Stream stream, const Expected& expected, Duration took);
  void SendAlone(Parcel parcel, Outbox::Stream stream);
  [[nodiscard]] bool Has(Step step, MicroBatch micro_batch) const;
  [[nodiscard]] bool empty() const { return held_.empty(); }

  // Sends on whatever has no more to wait for. Returns when to call again.
  Time Flush(const Expected& expected);

  // As in Outbox.
  void DropThrough(Step step);
  void Abandon();

 private:
  [[nodiscard]] Range SubtreeAround(uint32_t micro_batch, uint32_t micro_batches,
                                    const Expected& expected) const;
  void SendSum(Range subtree);

  Environment& env_;
  Outbox& outbox_;
  pb::Declaration declaration_;
  Layout layout_;
  RowFormat row_format_;
  Tally tally_;
  BufferPool sums_;
  BufferPool rows_;

  Step step_{};
  std::map<uint32_t, Parcel> held_;
  Time deadline_{};
};

}  // namespace paceline
