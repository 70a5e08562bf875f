// Lets a group's members make an optimizer call only once all their replicas have come to it.
//
// So the state that any replica would read stays as it is until that replica itself steps it, on
// whichever member it is, and so do the new weights until all have fetched them.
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

  Step step{};
  uint64_t call = 0;

  auto operator<=>(const CallPoint&) const = default;
};

class CallBarrier {
 public:
  CallBarrier(Fence fence, size_t members, uint32_t rank)
      : fence_(fence), rank_(rank), members_(members) {}

  // This member's replicas are there. If it `waits`, they need the others to be there too.
  void Reach(CallPoint point, bool waits) {
    OnReached(rank_, point);
    if (waits) awaited_ = std::max(awaited_, point);
  }
  void OnReached(const pb::Reached& reached) {
    const CallPoint point{Step{reached.step()}, reached.call()};
    if (reached.rank() < members_.size()) OnReached(reached.rank(), point);
    if (point.call != CallPoint::kPastAll) awaited_ = std::max(awaited_, point);
  }
  [[nodiscard]] bool IsOpen(CallPoint point) const {
    return std::ranges::all_of(members_, [&](const Member& each) { return each.reached >= point; });
  }

  // Call on every turn, for each member. It says only what somebody may be waiting for.
  void Tell(size_t rank, Dialer& dialer, bool is_new_link) {
    CallPoint& told = members_[rank].told;
    const CallPoint own = members_[rank_].reached;
    if (is_new_link) told = {};
    if (rank == rank_ || told >= awaited_ || own <= told) return;
    told = own;
    pb::Message message = fence_.Stamp();
    message.mutable_reached()->set_rank(rank_);
    message.mutable_reached()->set_step(own.step);
    message.mutable_reached()->set_call(own.call);
    dialer.Send(message);
  }

 private:
  struct Member {
    CallPoint reached;
    CallPoint told;  // Of this member, on the present link.
  };

  void OnReached(size_t rank, CallPoint point) {
    members_[rank].reached = std::max(members_[rank].reached, point);
  }

  Fence fence_;
  uint32_t rank_;
  std::vector<Member> members_;
  CallPoint awaited_;
};

}  // namespace paceline
