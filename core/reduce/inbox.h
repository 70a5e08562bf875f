// Receives pushes and their parts, in any order. It shows each as a draft, for as long as it has
// only buckets of it, and then yields it as a whole gradient.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "core/reduce/bf16_codec.h"
#include "core/runtime/background.h"
#include "core/runtime/buffer_pool.h"
#include "core/state/accumulator.h"

namespace paceline {

class Inbox {
 public:
  // For gradients of that chunk. `sharing` is for those that are copied in.
  Inbox(Environment& env, const pb::Declaration& declaration, const Stripes& chunk,
        Sharing sharing = Sharing::kPrivate);

  // From now on it takes only steps `first` to `last`.
  void Expect(Step first, Step last);

  // As in Node, for a push or a part. Receive() returns false if the sender has sent something
  // malformed.
  Slice Place(LinkId link, const pb::Message& message, size_t bytes);
  bool Receive(LinkId link, const pb::Message& message, Slice payload);
  // Forgets what that link has left unfinished.
  void OnClosed(LinkId link);

  struct Delivery {
    LinkId link;
    Gradient gradient;
  };
  // Those up to that step, and of each step in the order in which they became whole. One that
  // came as bfloat16 may become so in the background.
  std::vector<Delivery> Take(Step last);
  // In the order of their first micro-batches.
  [[nodiscard]] std::vector<Draft> Drafts(Step step) const;

 private:
  using Key = std::tuple<LinkId, Step, uint64_t>;
  struct Assembly {
    Gradient gradient;
    bool has_push = false;
    bool has_rows = false;
    std::set<uint64_t> buckets;  // Where each begins.
    uint64_t streamed_floats = 0;
    std::map<uint64_t, Range> narrowed;  // What has yet to be widened, by where it begins.
    pb::Claim claim;
    RangeSet drafted;  // The buckets that came with that claim.
  };
  struct Narrowed {
    Step step;
    Delivery delivery;
    std::map<uint64_t, Range> ranges;
  };

  [[nodiscard]] bool Expects(uint64_t step) const { return first_ <= step && step <= last_; }
  Assembly& AssemblyOf(const Key& key);
  // Returns false if the bucket is malformed.
  bool OnBucket(Assembly& assembly, const pb::Part& part, Slice payload);
  Slice PlaceFloats(LinkId link, const pb::Message& message, size_t bytes);
  // Of a message with narrowed floats.
  [[nodiscard]] Range NarrowedRange(const pb::Message& message) const;
  // Nothing unless it lies within the range.
  Slice PlaceOfBucket(Assembly& assembly, const pb::Part& part, size_t bytes);

  void Widen();

  Environment& env_;
  RowFormat row_format_;
  Bf16Codec codec_;
  Range range_;
  BufferPool dense_pool_;
  BufferPool rows_pool_;
  uint64_t names_ = 0;
  Step first_{1};
  Step last_{};
  std::map<Key, Assembly> unfinished_;
  std::deque<Narrowed> narrowed_;
  std::multimap<Step, Delivery> whole_;
  Background<> widening_;
};

}  // namespace paceline
