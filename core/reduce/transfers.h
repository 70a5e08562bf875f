// A batch of extents that a holder borrows from others, and from itself, and puts in their places.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/base/range_set.h"
#include "core/runtime/background.h"
#include "core/runtime/dialer.h"
#include "core/state/shard.h"

namespace paceline {

// Has `task` copy the pieces, one after another, into new shared memory.
void StartJoining(Environment& env, std::vector<Slice> pieces, Background<Slice>& task);

class Transfers {
 public:
  struct Source {
    Dialer* dialer = nullptr;
    RangeSet held;
  };

  // It prefers the shard itself, and then the earlier `sources`. `when` is an extent with only a
  // step and perhaps a call. Keeps the references.
  Transfers(Environment& env, Fence fence, Shard& shard, std::span<const Source> sources,
            pb::Extent when);

  // `into` is as long as the shard's arrays.
  void Borrow(uint32_t array, RangeSet floats, const Slice& into);
  // The records of OwnStates for those tensors, which have no place.
  void BorrowOwnStates(std::span<const uint32_t> tensors);

  // As in Node, for what is lent.
  Slice Place(LinkId link, const pb::Extent& extent, size_t bytes);
  void OnLent(LinkId link, const pb::Extent& extent, Slice payload);
  // Returns false until all are in place.
  bool Finish();
  // By tensor. Needs Finish().
  [[nodiscard]] std::vector<std::pair<uint32_t, Slice>> OwnStates() const;

 private:
  struct Transfer {
    Dialer* source = nullptr;  // Null for what the shard has itself.
    uint32_t array = 0;
    Range floats;
    Slice place;
    LinkId asked = LinkId::kNone;
    std::optional<Slice> arrived;  // In its place, or else in the source's memory.
  };

  void Ask(Transfer& transfer);
  // Of a transfer that is lent in parts, it makes that part a transfer of its own.
  Transfer* Awaiting(LinkId link, const pb::Extent& extent, size_t bytes);

  Environment& env_;
  Fence fence_;
  Shard& shard_;
  std::span<const Source> sources_;
  pb::Extent when_;
  std::deque<Transfer> transfers_;
  Background<> copying_;
};

}  // namespace paceline
