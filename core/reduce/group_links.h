// Which members of its group a member dials, and what it sends each.
//
// Without a grid that is all of them. In one, it is its row's relays, the members that sum what it
// relays itself, the first member, and whomever it may have to copy state from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "core/membership/chunk_map.h"
#include "core/reduce/holder_links.h"
#include "core/reduce/transfers.h"

namespace paceline {

class GroupLinks {
 public:
  // `fence` is the group's, and `env` must let the worker dial itself.
  GroupLinks(Environment& env, Fence fence, const pb::Plan& plan, const ChunkMap& map,
             uint32_t rank);

  // In the order of their ranks.
  HolderLinks& peers() { return peers_; }
  [[nodiscard]] const HolderLinks& peers() const { return peers_; }
  Dialer& first() { return peers_[0].dialer; }
  // Of a newcomer's snapshot. Needs a group that has donors.
  Dialer& donor() { return To(*donor_).dialer; }
  // Who has which state, in the order in which to ask them.
  [[nodiscard]] std::vector<Transfers::Source> Sources();

  // Sends what the member's relay has summed on down its columns.
  void Deliver(Outbox& relayed);

 private:
  HolderLinks::Link& To(uint32_t rank);

  Fence fence_;
  std::optional<uint32_t> donor_;
  std::vector<uint32_t> sources_;  // Ranks.
  HolderLinks peers_;
  std::vector<std::pair<Dialer*, Outbox::Route>> columns_;
};

}  // namespace paceline
