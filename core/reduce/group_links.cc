#include "core/reduce/group_links.h"

#include <algorithm>

namespace paceline {
namespace {

// Each member begins after its own chunk, which spreads the requests evenly. In a grid it stops
// once those that it has listed have everything.
std::vector<uint32_t> SourcesOf(const ChunkMap& map, const HolderSpec& self) {
  std::vector<uint32_t> ranks(map.size());
  for (const HolderSpec& member : map) {
    ranks[(member.chunk + map.size() - self.chunk - 1) % map.size()] = member.rank;
  }
  if (!self.place) return ranks;
  RangeSet lacking = self.share.floats;
  std::erase_if(ranks, [&](uint32_t rank) {
    const RangeSet before = std::exchange(lacking, lacking - map[rank].held);
    return before == lacking;
  });
  return ranks;
}

bool IsRelayOf(const HolderSpec& member, const HolderSpec& self) {
  return member.place->row == self.place->row && !member.place->relayed_columns.empty();
}

bool IsRelayedBy(const HolderSpec& member, const HolderSpec& self) {
  return member.sums() && self.place->Relays(*member.place);
}

HolderLinks Dial(Environment& env, Fence fence, pb::Transport transport, const ChunkMap& map,
                 const HolderSpec& self, std::vector<uint32_t> others) {
  ChunkMap peers;
  size_t own = 0;
  others.insert(others.end(), {0, self.rank});
  for (const HolderSpec& member : map) {
    if (member.rank == self.rank) own = peers.size();
    if (!self.place || IsRelayOf(member, self) || IsRelayedBy(member, self) ||
        std::ranges::count(others, member.rank) > 0) {
      peers.push_back(member);
    }
  }
  return {env, fence, peers, transport, own};
}

std::vector<uint32_t> With(std::vector<uint32_t> ranks, std::optional<uint32_t> rank) {
  if (rank) ranks.push_back(*rank);
  return ranks;
}

}  // namespace

GroupLinks::GroupLinks(Environment& env, Fence fence, const pb::Plan& plan, const ChunkMap& map,
                       uint32_t rank)
    : fence_(fence),
      donor_(plan.group().donors() > 0 ? std::optional(rank % plan.group().donors())
                                       : std::nullopt),
      sources_(SourcesOf(map, map[rank])),
      peers_(Dial(env, fence, plan.spec().transport(), map, map[rank], With(sources_, donor_))) {
  const HolderSpec& self = map[rank];
  for (size_t i = 0; i < peers_.size() && self.place; ++i) {
    HolderLinks::Link& link = peers_[i];
    const HolderSpec& peer = link.holder;
    if (IsRelayedBy(peer, self)) columns_.emplace_back(&link.dialer, RouteTo(peer));
    link.route.reset();
    if (!IsRelayOf(peer, self)) continue;
    link.route = RouteTo(peer);
    link.route->dense = peer.place->relayed;
    link.route->for_relay = true;
  }
}

std::vector<Transfers::Source> GroupLinks::Sources() {
  std::vector<Transfers::Source> sources;
  sources.reserve(sources_.size());
  for (const uint32_t rank : sources_) sources.push_back({&To(rank).dialer, To(rank).holder.held});
  return sources;
}

void GroupLinks::Deliver(Outbox& relayed) {
  for (auto& [dialer, route] : columns_) relayed.Deliver(dialer->link(), fence_, route);
}

HolderLinks::Link& GroupLinks::To(uint32_t rank) {
  size_t i = 0;
  while (peers_[i].holder.rank != rank) ++i;
  return peers_[i];
}

}  // namespace paceline
