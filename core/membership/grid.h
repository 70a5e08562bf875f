// How a group lays its all-reduce out. No layout can change a bit of the result.
//
// In a small group every member sums a chunk, and has a link to every other. A large one stands in
// a *grid*, whose rows are about as long as its columns:
//
//                  column 0   column 1   column 2   column 3
//       row 0      chunk 0    chunk 2    chunk 4    chunk 6
//       row 1      chunk 1    chunk 3    chunk 5    chunk 7
//       row 2      -          -          -          -
//
// Each member is its row's *relay* for the chunks of its column. It sums the row's gradients for
// those, sends that on down the column, and passes the means that come back on to its row. Rows are
// a power of two long and in the order in which micro-batches are dealt, so a row's are mostly one
// subtree of the sum. A member has about 2√W links, and moves as many bytes as without a grid.
//
// A chunk is worth its messages only above some size, so a small model has fewer chunks than
// members, down to one. The members of a short last row relay several columns each.
//
// A backward pass goes through the model from end to end. So that it keeps all links busy, and not
// each in turn, a chunk is made of several *stripes* that are spread over the model.
#pragma once

#include <cstdint>

#include "core/base/types.h"
#include "proto/protocol.pb.h"

namespace paceline {

struct GridRules {
  uint32_t most_peers = 16;         // The largest group that has no grid.
  uint64_t fewest_bytes = 1 << 20;  // Of a grid's chunk, and of a stripe.
  uint32_t most_stripes = 8;
};

// Sets the grid, the places and the stripes of a group whose members and `state_copies` are set.
void Arrange(const pb::Plan& plan, const GridRules& rules, pb::WorkerGroup& group);

// The floats whose gradients a group sums.
Range GroupFloats(const pb::Plan& plan);

// Whether that member of the group sums a chunk.
bool Sums(const pb::WorkerGroup& group, const pb::WorkerGroup::Member& member);
// The columns for which the member at that place is its row's relay.
Range RelayedColumns(const pb::WorkerGroup& group, uint32_t place);

}  // namespace paceline
