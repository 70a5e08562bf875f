// Who holds which chunk of the model.
//
// A *holder* has a chunk's weights and optimizer state, and applies each step to them. One holder
// of each chunk receives that chunk's gradients and sums them. A strategy is only such a map:
//
//   servers   each chunk is on `stateCopies` servers, each of which sums it
//   group     each member sums one chunk, and sends that mean to its holders: all members, or
//             `stateCopies` of them, from which the others then fetch the new weights. In a large
//             group both ways lead through relays: see grid.h
//
// A job has either map or both. With `hybrid` the servers hold only tables. With replicas under
// `ps`, the group holds only what no server's optimizer trains. No map can change a bit of the
// result.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/base/range_set.h"
#include "core/checkpoint/shard_snapshot.h"
#include "core/model/placement.h"
#include "core/state/gradient.h"
#include "proto/protocol.pb.h"

namespace paceline {

// Of a member in a grid.
struct GridPlace {
  // Whether it is its row's relay for the chunks of that member's column.
  [[nodiscard]] bool Relays(const GridPlace& other) const {
    return relayed_columns.Contains({other.column, other.column + 1});
  }

  uint32_t row = 0;
  uint32_t column = 0;
  Range relayed_columns;
  Stripes relayed;
  // Unless it sums a chunk, no push reaches it. The member of this rank then tells it of them.
  std::optional<uint32_t> briefer;
};

struct HolderSpec {
  [[nodiscard]] bool sums() const { return !place || !place->briefer; }

  pb::Role role = pb::ROLE_PS;
  uint32_t index = 0;
  pb::Endpoints endpoints;
  uint32_t voter = 0;  // Its number with the step leader, which counts the servers first.

  Share share;
  Stripes summed;  // The chunk whose gradients it receives.
  // Of several that hold the same rows, only one adds them to the gradient's norm.
  bool counts_rows = true;
  uint32_t chunk = 0;  // The number of a server's chunk, or of a member's part of the state.
  // Of a server's copies of a chunk, only one serves it and adds it to the norm.
  bool serves = true;
  // The floats whose state it has at first, and those that it is to get.
  RangeSet held;
  RangeSet target;
  SnapshotScope saved;  // Its part of a checkpoint.
  uint32_t rank = 0;    // Of a member.
  std::optional<GridPlace> place;
};

// Servers by chunk, and members by rank.
using ChunkMap = std::vector<HolderSpec>;

// Whether each chunk is on several servers, which then belong to the plan's group.
inline bool HasServerCopies(const pb::Plan& plan) { return !plan.chunk_servers().empty(); }

// Each needs a plan with a declaration and the generation's servers.
ChunkMap MapToServers(const pb::Plan& plan);
ChunkMap MapToGroup(const pb::Plan& plan);
// The copies that this server is to load from the generation's checkpoint.
ChunkMap FirstCopiesOf(const pb::Plan& plan, uint32_t server);

// Cuts a group's floats wherever the members that are to hold them change.
std::vector<Range> RunsOfLikeHolders(const ChunkMap& group);

}  // namespace paceline
