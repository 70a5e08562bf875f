// A worker's gradients on their way. It keeps each until its step is over, and sends every holder
// its part, again if a link breaks or the holders change.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "core/base/range_set.h"
#include "core/model/layout.h"
#include "core/reduce/bf16_codec.h"
#include "core/runtime/background.h"
#include "core/runtime/buffer_pool.h"
#include "core/state/accumulator.h"
#include "core/state/tables/rows.h"

namespace paceline {

class Outbox {
 public:
  // What one holder is to get, and how much of that it has been sent.
  struct Route {
    Stripes dense;
    std::optional<uint32_t> rows;  // As which holder of the tables.
    bool carried = false;
    bool for_relay = false;

    LinkId link = LinkId::kNone;
    uint64_t sent = 0;      // Entries.
    uint64_t position = 0;  // The floats of the next entry before this one have been sent too.
  };
  // What of one gradient has gone ahead of it.
  struct Stream {
    uint64_t number = 0;
    RangeSet offered;
  };

  // For the gradients of a worker's own trainers, which cover the whole model.
  Outbox(Environment& env, const pb::Plan& plan);
  // For gradients that have come from other workers, which cover that chunk and are not its to
  // change.
  Outbox(Environment& env, const pb::Plan& plan, Stripes chunk);

  // Sends what the stream lacks of the draft. Each `dense` is lent.
  void Offer(Stream& stream, const Draft& draft);
  // A push that changes nothing may have no `dense`. `rows` are copied, in place of the gradient's.
  void Add(Gradient gradient, std::span<const RowList> rows, const Stream& stream);
  [[nodiscard]] bool Has(Step step, MicroBatch micro_batch) const;

  // Nothing of that step or an earlier one can count any more.
  void DropThrough(Step step);
  // Drops the pushes that can no longer count.
  void DropIf(const std::function<bool(const pb::Push&)>& is_over);
  // Sends no more of what it has. Holders may still be reading that, so its memory is kept.
  void Abandon();
  // The same, and frees their memory. For when every holder has its sum, and reads no push again.
  void Release();

  // Does nothing without a link.
  void Deliver(LinkId link, Fence fence, Route& route);
  // Gives one micro-batch's gradient the values that it would arrive with. A background task may
  // call it.
  void Round(const Slice& dense) const;
  // The frozen tensors for which the push has no gradient.
  [[nodiscard]] RangeSet Needless(const pb::Push& push) const;
  [[nodiscard]] const Stripes& chunk() const { return chunk_; }
  // Null unless gradients travel as bfloat16.
  [[nodiscard]] const Bf16Codec* codec() const { return codec_ ? &*codec_ : nullptr; }
  // Whether a background task may still be writing to a gradient that has been dropped.
  [[nodiscard]] bool lingers() const {
    return narrowing_task_.running() && !entries_.contains(in_hand_.first);
  }

 private:
  // Floats of a gradient from `begin` to `end`, and whether they are packed or only rounded.
  using Part = std::tuple<uint64_t, uint64_t, bool>;
  // Some buckets of a draft, or a push.
  struct Entry {
    Step step;
    uint64_t number = 0;
    Slice dense;
    RangeSet floats;                 // That it is to bring.
    bool is_sum = false;             // Of several micro-batches, so never narrowed.
    std::optional<pb::Claim> claim;  // Of a draft.
    pb::Push push;
    RangeSet offered;                   // Ahead of the push.
    std::vector<PackedRows> rows;       // By holder.
    std::map<uint32_t, Slice> carried;  // By result, where that is too large for a message.
    std::map<Part, Slice> narrowed;     // Payloads that are ready to be sent.
  };

  // Each sends the entry over one kind of link. It returns false while floats are being narrowed,
  // and then goes on from there.
  bool Share(uint64_t place, Entry& entry, Fence fence, Route& route);
  bool Copy(uint64_t place, Entry& entry, Fence fence, Route& route);
  static pb::Message StampFor(Fence fence, const Route& route);
  static pb::Message BucketMessage(const Entry& entry, Range bucket, Fence fence,
                                   const Route& route);
  // Sends the rows and the carried state that go before the push itself, and returns that.
  pb::Message PushMessage(const Entry& entry, Fence fence, const Route& route);
  // Call again until it returns the payload.
  std::optional<Slice> Narrow(uint64_t place, Entry& entry, Range range, bool packs);
  void CollectNarrowed();

  Environment& env_;
  Layout layout_;
  Stripes chunk_;
  bool is_source_ = false;  // Its gradients are its own trainers'.
  RowFormat row_format_;
  std::vector<TablePlace> places_;
  size_t holders_;
  BufferPool pool_;
  std::optional<Bf16Codec> codec_;
  BufferPool narrowed_;

  std::map<uint64_t, Entry> entries_;  // In the order of sending, from 1.
  uint64_t added_ = 0;
  Step dropped_through_{};
  uint64_t abandoned_ = 0;                       // The last entry that is not to be sent any more.
  std::set<std::pair<Step, uint64_t>> covered_;  // Micro-batches, in a synchronous mode.
  uint64_t numbers_ = 0;

  std::pair<uint64_t, Part> in_hand_;  // The entry's place, and what is being narrowed of it.
  Background<Slice> narrowing_task_;
};

}  // namespace paceline
