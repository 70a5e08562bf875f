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
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/base/range_set.h"
#include "core/commit/holder.h"
#include "core/runtime/background.h"
#include "core/runtime/dialer.h"

namespace paceline {

class Fetcher {
 public:
  struct Source {
    Dialer* dialer = nullptr;
    RangeSet held;
  };

  // It prefers the earlier `sources`. `fence` stamps its requests. Keeps the references.
  Fetcher(Environment& env, Fence fence, Holder& holder, std::vector<Source> sources,
          RangeSet target);

  // As in Node, for what is lent.
  Slice Place(LinkId link, const pb::Extent& extent, size_t bytes);
  void OnLent(LinkId link, const pb::Extent& extent, Slice payload);
  void Advance();

  // Whether the holder may vote for the open step.
  [[nodiscard]] bool done() const { return !batch_ && Due() == Need::kNothing; }
  // A whole array of the optimizer's state, in shared memory. Call again until it returns that.
  std::optional<Slice> Gather(uint32_t array);

 private:
  enum class Need : uint8_t { kNothing, kWeights, kArray, kWindow };

  struct Transfer {
    Dialer* source = nullptr;  // Null for what the holder has itself.
    pb::Extent extent;
    Slice place;
    LinkId asked = LinkId::kNone;
    std::optional<Slice> arrived;  // In its place, or else in the source's memory.
  };
  struct Batch {
    Need need = Need::kNothing;
    RangeSet weights;
    RangeSet state;
    std::vector<Transfer> transfers;
  };

  [[nodiscard]] Need Due() const;
  [[nodiscard]] RangeSet Lacking() const;
  void Begin(Need need);
  void Borrow(uint32_t array, RangeSet floats, const Slice& into);
  // Returns false until the batch is in place.
  bool Finish();
  Transfer* Awaiting(LinkId link, const pb::Extent& extent, size_t bytes);

  Environment& env_;
  Fence fence_;
  Holder& holder_;
  Shard& shard_;
  std::vector<Source> sources_;
  RangeSet target_;
  std::optional<Batch> batch_;
  std::optional<Step> last_window_;
  // The array that is being gathered, and then the copy of it.
  std::optional<uint32_t> wanted_;
  Slice gathered_;
  bool has_gathered_ = false;
  Background<> copying_;
};

}  // namespace paceline
