#include "core/runtime/loopback.h"

#include <utility>

namespace paceline {
namespace {

// Beyond any link of the outer world. A link's two ends differ in their lowest bit.
constexpr uint64_t kFirstInnerLink = uint64_t{1} << 63;

bool IsInner(LinkId link) { return link >= LinkId{kFirstInnerLink}; }
LinkId OtherEnd(LinkId link) { return LinkId{static_cast<uint64_t>(link) ^ 1}; }

}  // namespace

bool Loopback::Deliver(Node& node) {
  const bool any = !events_.empty();
  while (!events_.empty()) {
    Event event = std::move(events_.front());
    events_.pop_front();
    if (!open_.contains(event.link)) continue;
    if (event.message) {
      node.OnMessage(event.link, *event.message, std::move(event.payload));
    } else {
      open_.erase(event.link);
      node.OnClosed(event.link);
    }
  }
  return any;
}

LinkId Loopback::Connect(const pb::Endpoints& peer, pb::Transport transport) {
  if (!peer.grpc().empty()) return outer_.Connect(peer, transport);
  const LinkId link{kFirstInnerLink + 2 * links_++};
  open_.insert({link, OtherEnd(link)});
  return link;
}

void Loopback::Send(LinkId link, const pb::Message& message, Slice payload) {
  if (!IsInner(link)) return outer_.Send(link, message, std::move(payload));
  if (open_.contains(link)) events_.push_back({OtherEnd(link), message, std::move(payload)});
}

bool Loopback::SharesMemory(LinkId link) const {
  return IsInner(link) || outer_.SharesMemory(link);
}

void Loopback::Close(LinkId link) {
  if (!IsInner(link)) return outer_.Close(link);
  if (open_.erase(link) > 0) events_.push_back({OtherEnd(link), std::nullopt, {}});
}

}  // namespace paceline
