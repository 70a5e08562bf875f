#include "core/reduce/call_barrier.h"

#include <utility>

namespace paceline {

pb::Message CallPoint::ToMessage(Fence fence, uint32_t rank) const {
  pb::Message message = fence.Stamp();
  message.mutable_reached()->set_rank(rank);
  message.mutable_reached()->set_step(step);
  message.mutable_reached()->set_call(call);
  return message;
}

// To have begun a step is no more than to be past all calls of the last, so that is no news.
void CallBarrier::Tell(Dialer& first, bool is_new_link) {
  if (is_new_link) told_ = {};
  const bool is_implied =
      reached_.call == 0 && told_ == CallPoint{Step{reached_.step - 1}, CallPoint::kPastAll};
  if (is_alone_ || reached_ <= told_ || is_implied) return;
  told_ = reached_;
  first.Send(reached_.ToMessage(fence_, rank_));
}

void CallBarrierHub::OnReached(LinkId link, const pb::Reached& reached) {
  if (reached.rank() >= members_.size()) return;
  Member& member = members_[reached.rank()];
  if (link > member.link) member = {link, member.reached};
  member.reached = std::max(member.reached, CallPoint::Of(reached));
  has_news_ = true;
}

void CallBarrierHub::Advance() {
  if (!std::exchange(has_news_, false)) return;
  const CallPoint slowest = std::ranges::min(members_, {}, &Member::reached).reached;
  if (slowest.call == 0 || slowest.call == CallPoint::kPastAll) return;
  for (Member& member : members_) {
    if (member.reached != slowest || std::exchange(member.told, slowest) == slowest) continue;
    env_.Send(member.link, slowest.ToMessage(fence_, 0));
  }
}

}  // namespace paceline
