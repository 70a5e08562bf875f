// Sums a worker's gradients as they come, so that they take little memory and few cross a network.
//
// Only a whole subtree can be summed without changing a bit. So two siblings are *folded* into one
// sum as soon as both are here, and a sum waits for the largest subtree around it that this worker
// is computing all of, but not for a trainer that is late. A run of n micro-batches thus takes the
// memory of log2(n) + 1 gradients.
//
// A subtree's last micro-batches need not be finished. Their drafts are summed with the rest, and
// sent ahead, bucket by bucket. A relay does all the same with the gradients of its row.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "core/reduce/early_sum.h"
#include "core/reduce/outbox.h"
#include "core/runtime/background.h"
#include "core/runtime/buffer_pool.h"
#include "core/state/accumulator.h"

namespace paceline {

class Aggregator {
 public:
  // The micro-batches of the same step that this worker has yet to finish.
  using Expected = std::set<uint32_t>;

  // For gradients of the outbox's chunk.
  Aggregator(Environment& env, const pb::Plan& plan, Outbox& outbox);

  // Whether that micro-batch, of so many, would be summed with none of those that `follow` it.
  [[nodiscard]] bool Ends(MicroBatch micro_batch, uint32_t micro_batches,
                          const Expected& follow) const;
  // For a subtree of the step that is open, of which it has no part yet. It waits for the others
  // by how long this one `took`. Its rows must be valid, and its name below 2^63.
  void Add(Gradient gradient, const Expected& expected, Duration took);
  void SendAlone(Gradient gradient);
  // Gets on with the drafts of expected micro-batches. Call it with all that there now are, in
  // the order of their first micro-batches.
  void SendAhead(std::span<const Draft> drafts, const Expected& expected);
  // For a trainer whose device keeps its gradients, and is about to compute that micro-batch of the
  // open step. Returns how many before it the device is to add it to. Until Unpin() those stay
  // here, and the micro-batch is that trainer's alone, so no push has only a part of their sum.
  uint32_t Pin(uint32_t trainer, MicroBatch micro_batch, uint32_t micro_batches);
  // Returns whether they are still here.
  bool Unpin(uint32_t trainer) { return pinned_.erase(trainer) > 0; }
  [[nodiscard]] bool Has(Step step, MicroBatch micro_batch) const;
  [[nodiscard]] bool empty() const { return held_.empty() && !summing_.busy(); }
  // Whether a sum is under way, which is about to free the buffers of its terms.
  [[nodiscard]] bool summing() const { return summing_.busy(); }
  // Whether so many gradients are too small to be worth folding for their memory.
  [[nodiscard]] bool AreSmall(size_t count) const {
    return count * live_bytes_ <= env_.loop_bytes();
  }
  // Whether a background task is still at a gradient that has been dropped. Until it is through, no
  // trainer may write its next one, perhaps into the same memory.
  [[nodiscard]] bool lingers() const { return (summing_.running() && !sum_) || outbox_.lingers(); }

  // Sends on whatever has no more to wait for. Returns when to call again.
  Time Flush(const Expected& expected);

  // As in Outbox.
  void DropThrough(Step step);
  void Abandon();

 private:
  // A subtree that is being summed from drafts.
  struct Early {
    Early(EarlySum::Tools tools, const Stripes& chunk, std::vector<Draft> terms, Draft result)
        : sum(tools, chunk, std::move(terms), /*averages=*/false, result.dense),
          draft(std::move(result)) {}

    EarlySum sum;
    Draft draft;               // Of the sum.
    bool is_given_up = false;  // It stays only until its background task has ended.
  };

  void BeginEarly(const Draft& member, Range subtree, EarlySum::Sources sources);
  // The one that has any of those micro-batches, or null.
  Early* FindEarly(Range micro_batches);
  // Returns whether the floats that it has offered count, as those of the accumulator's sum.
  bool Adopt(Early& early, Gradient& sum);
  void GiveUpDrafts();
  // The largest subtree around `within` whose other micro-batches are all held or expected.
  [[nodiscard]] Range SubtreeWith(Range within, uint32_t micro_batches,
                                  const Expected& expected) const;
  [[nodiscard]] bool IsPinned(Range micro_batches) const;
  [[nodiscard]] bool Holds(uint32_t micro_batch) const;
  // Moves the subtree's parts from `held_` into a sum that is then under way.
  void BeginSum(Range subtree);
  // Returns false while a sum is under way.
  bool FinishSum();

  Environment& env_;
  Outbox& outbox_;
  pb::Declaration declaration_;
  Layout layout_;
  uint64_t live_bytes_;  // Of a gradient, apart from frozen weights.
  RowFormat row_format_;
  Accumulator accumulator_;
  BufferPool sums_;
  BufferPool rows_;

  Step step_{};
  std::map<uint32_t, Gradient> held_;  // By their first micro-batch.
  std::map<uint32_t, Range> pinned_;   // By trainer.
  Time deadline_{};
  Duration wait_{};
  Time summing_since_;
  int64_t patience_ = 0;  // In micro-batches. It doubles each time that it runs out in a step.
  std::optional<Gradient> sum_;         // That is being made, unless it has been dropped.
  uint64_t names_ = uint64_t{1} << 63;  // Of sums.
  std::map<uint64_t, std::pair<Step, Outbox::Stream>> streams_;  // By the name of their draft.
  std::list<Early> early_;
  // The subtrees whose early sums have begun. What made one fail would make the next fail too.
  std::vector<std::pair<Step, Range>> tried_;
  Background<> summing_;
};

}  // namespace paceline
