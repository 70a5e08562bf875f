// Brings a holder what other holders have of the flat arrays, while steps go on.
//
// State stands still from when a step is applied until the next is committed, which is all the time
// that trainers compute. In that time a holder borrows, in *batches*:
//
//  - the new weights of whatever it does not hold;
//  - state that it is to hold, a window at a time. Each window is its own from then on, and it
//    applies later steps to that. So a copy may take any number of steps, and none waits for it.
//
// It votes for a step only with no batch on its way, which keeps the lenders' memory as it is.
//
// If trainers are replicas, the state changes in their optimizer calls, and the weights are fetched
// after each. It is then the CallBarrier that keeps the lenders' memory as it is.
#pragma once

#include <optional>
#include <vector>

#include "core/base/range_set.h"
#include "core/commit/holder.h"
#include "core/reduce/transfers.h"
#include "core/runtime/background.h"
#include "core/runtime/dialer.h"

namespace paceline {

class Fetcher {
 public:
  using Source = Transfers::Source;
  // What a trainer may ask for.
  struct Read {
    uint32_t array = 0;  // Of the optimizer's state, or kGradientArray or kOwnStateArray.
    Step step{};
    uint64_t calls = 0;
    std::vector<uint32_t> tensors;  // Of kOwnStateArray.

    bool operator==(const Read&) const = default;
  };

  // It prefers the earlier `sources`. `fence` stamps its requests. Keeps the references.
  Fetcher(Environment& env, Fence fence, Holder& holder, std::vector<Source> sources,
          RangeSet target);

  // As in Node, for what is lent.
  Slice Place(LinkId link, const pb::Extent& extent, size_t bytes);
  void OnLent(LinkId link, const pb::Extent& extent, Slice payload);
  void Advance();
  // While no step can be committed, as when a holder waits to leave, it copies all that it lacks.
  void SetPaused(bool paused) { paused_ = paused; }

  // Whether the holder may vote for the open step.
  [[nodiscard]] bool done() const { return !batch_ && Due() == Need::kNothing; }
  // All of it, in shared memory. Call again until it returns that.
  std::optional<Slice> Gather(const Read& read);

 private:
  enum class Need : uint8_t { kNothing, kWeights, kRead, kWindow };

  struct Batch {
    Need need = Need::kNothing;
    Transfers transfers;
    RangeSet weights;
    RangeSet state;
    RangeSet mean;
  };

  [[nodiscard]] Need Due() const;
  [[nodiscard]] bool MayBegin(Need need) const;
  [[nodiscard]] RangeSet Lacking() const;
  [[nodiscard]] RangeSet NextWindow() const;
  void Begin(Need need);
  // Returns false until the batch is in place.
  bool Finish();

  Environment& env_;
  Fence fence_;
  Holder& holder_;
  Shard& shard_;
  bool for_replicas_;
  bool paused_ = false;
  std::vector<Source> sources_;
  RangeSet target_;
  std::optional<Batch> batch_;
  std::optional<Step> last_window_;
  Slice mean_;  // Where that step's windows put what they bring of its gradient.
  // What is being gathered, and then the copy of it.
  std::optional<Read> wanted_;
  Slice gathered_;
  bool has_gathered_ = false;
  Background<Slice> joining_;
};

}  // namespace paceline
