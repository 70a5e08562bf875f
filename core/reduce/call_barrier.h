// Lets a group's members make an optimizer call only once all their replicas have come to it.
//
// So the state that any replica would read stays as it is until that replica itself steps it, on
// whichever member it is, and so do the new weights until all have fetched them.
//
// Each member tells the first how far it is, and hears from that one when all have come so far.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "core/runtime/dialer.h"

namespace paceline {

struct CallPoint {
  // For replicas that will make no more calls in that step.
  static constexpr uint64_t kPastAll = std::numeric_limits<uint64_t>::max();

  static CallPoint Of(const pb::Reached& reached) { return {Step{reached.step()}, reached.call()}; }
  [[nodiscard]] pb::Message ToMessage(Fence fence, uint32_t rank) const;

  Step step{};
  uint64_t call = 0;

  auto operator<=>(const CallPoint&) const = default;
};

// One member's side.
class CallBarrier {
 public:
  CallBarrier(Fence fence, size_t members, uint32_t rank)
      : fence_(fence), rank_(rank), is_alone_(members == 1) {}

  // This member's replicas are there.
  void Reach(CallPoint point) { reached_ = std::max(reached_, point); }
  void OnAllReached(CallPoint point) { all_ = std::max(all_, point); }
  // For a point that this member has reached.
  [[nodiscard]] bool IsOpen(CallPoint point) const { return is_alone_ || all_ >= point; }

  // Call on every turn.
  void Tell(Dialer& first, bool is_new_link);

 private:
  Fence fence_;
  uint32_t rank_;
  bool is_alone_;
  CallPoint reached_;
  CallPoint told_;  // On the present link.
  CallPoint all_;
};

// The first member's side.
class CallBarrierHub {
 public:
  CallBarrierHub(Environment& env, Fence fence, size_t members)
      : env_(env), fence_(fence), members_(members) {}

  void OnReached(LinkId link, const pb::Reached& reached);
  // Tells each member that waits at a call, once all have come there.
  void Advance();

 private:
  struct Member {
    LinkId link = LinkId::kNone;
    CallPoint reached;
    CallPoint told;  // On that link.
  };

  Environment& env_;
  Fence fence_;
  std::vector<Member> members_;
  bool has_news_ = false;
};

}  // namespace paceline
