// A gradient on its way to being summed: whole, or while a backward pass is still making it.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "core/base/range_set.h"
#include "core/runtime/buffer.h"
#include "core/runtime/node.h"
#include "core/state/tables/rows.h"
#include "proto/protocol.pb.h"

namespace paceline {

// The floats of a chunk that is summed. An array for them covers all of `span`, and leaves the
// gaps untouched.
struct Stripes {
  Stripes() = default;
  explicit(false) Stripes(Range run) : span(run), floats(run) {}
  explicit Stripes(const RangeSet& runs) : floats(runs) {
    if (!runs.empty()) span = {runs.begin()->begin, runs.runs().back().end};
  }

  // How to allocate such an array. Private memory has huge pages, which would fill short gaps.
  [[nodiscard]] Sharing SharingOr(Sharing usual) const {
    const size_t runs = floats.runs().size();
    return runs > 1 && floats.bytes() < runs * (4 << 20) ? Sharing::kShared : usual;
  }
  // The part of such an array that has `run`.
  [[nodiscard]] Slice In(const Slice& array, Range run) const {
    return run.empty() ? Slice() : array.Floats({run.begin - span.begin, run.end - span.begin});
  }

  Range span;
  RangeSet floats;
};

// One push, whole: the message and its payloads.
struct Gradient {
  pb::Push push;
  Slice dense;
  PackedRows rows;
  // By result, the carried state that is too large to be in the push.
  std::map<uint32_t, Slice> carried;
  // Tells it from all others in its process. It is that of its draft, unless that was retracted.
  uint64_t name = 0;
};

// The floats of a gradient that are final so far, and what its push is going to say of them.
// Whatever is made of a draft counts only if a gradient of the same name then bears the claim out.
struct Draft {
  [[nodiscard]] uint64_t first() const { return claim.first_micro_batch(); }
  [[nodiscard]] Range covered() const { return {first(), first() + claim.results()}; }
  [[nodiscard]] std::pair<uint64_t, uint64_t> order() const { return {first(), name}; }

  uint64_t name = 0;
  Step step{};
  pb::Claim claim;
  Slice dense;
  RangeSet present;
};

// The micro-batches that a push covers. It must have a result.
inline Range Covered(const pb::Push& push) {
  const uint64_t first = push.results(0).contribution().micro_batch();
  return {first, first + push.results_size()};
}

}  // namespace paceline
