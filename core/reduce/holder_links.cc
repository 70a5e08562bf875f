#include "core/reduce/holder_links.h"

#include <algorithm>

#include "core/runtime/identity.h"

namespace paceline {

HolderLinks::Link::Link(Environment& env, const HolderSpec& spec, bool to_self,
                        pb::Transport transport)
    : holder(spec),
      dialer(env, to_self ? pb::Endpoints() : spec.endpoints, transport),
      route(RouteTo(spec)),
      heard(env.Now()) {}

HolderLinks::HolderLinks(Environment& env, Fence fence, const ChunkMap& map,
                         pb::Transport transport, std::optional<size_t> self)
    : env_(env), fence_(fence), first_(self ? *self + 1 : 0) {
  for (const HolderSpec& holder : map) {
    links_.emplace_back(env, holder, self == links_.size(), transport);
  }
}

std::optional<size_t> HolderLinks::Find(LinkId link) const {
  const auto found =
      std::ranges::find_if(links_, [&](const Link& each) { return each.dialer.Owns(link); });
  return found == links_.end() ? std::nullopt : std::optional<size_t>(found - links_.begin());
}

void HolderLinks::OnClosed(size_t i) {
  if (links_[i].dialer.answered()) links_[i].heard = env_.Now();
  links_[i].dialer.OnClosed();
}

Time HolderLinks::Advance(Outbox& outbox, absl::FunctionRef<void(size_t, bool)> speak) {
  Time next = kNever;
  for (size_t turn = 0; turn < size(); ++turn) {
    const size_t i = (first_ + turn) % size();
    Link& link = links_[i];
    speak(i, link.dialer.MaybeDial());
    next = std::min(next, link.dialer.next_dial());
    if (link.route) outbox.Deliver(link.dialer.link(), FenceOf(i), *link.route);
  }
  return next;
}

std::string HolderLinks::Awaited() const {
  for (const Link& link : links_) {
    if (link.dialer.answered()) continue;
    return ProcessName(link.holder.role, link.holder.index) + " does not answer";
  }
  return "";
}

bool HolderLinks::CopiesGradients() const {
  return std::ranges::any_of(
      links_, [&](const Link& link) { return !env_.SharesMemory(link.dialer.link()); });
}

}  // namespace paceline
