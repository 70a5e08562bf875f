// Who holds which chunk of the model.
//
// A *holder* has a chunk's weights and optimizer state, and applies each step to them. One holder
// of each chunk receives that chunk's gradients and sums them. A strategy is only such a map:
//
//   servers   each server holds one chunk, and sums it
//   group     each member holds every chunk, sums one, and sends that mean to the others
//
// A job has either map or both. With `hybrid` the servers hold only tables. With replicas under
// `ps`, the group holds only what no server's optimizer trains. No map can change a bit of the
// result.
#pragma once

#include <cstdint>
#include <vector>

#include "core/model/placement.h"
#include "proto/protocol.pb.h"

namespace paceline {

struct HolderSpec {
  pb::Role role = pb::ROLE_PS;
  uint32_t index = 0;
  pb::Endpoints endpoints;
  uint32_t voter = 0;  // Its number with the step leader, which counts the servers first.

  Share share;
  Range summed;  // The chunk whose gradients it receives.
  // Of several that hold the same rows, only one adds them to the gradient's norm.
  bool counts_rows = true;
};

// In the order of the chunks that they sum.
using ChunkMap = std::vector<HolderSpec>;

// Each needs a plan with a declaration and the generation's servers.
ChunkMap MapToServers(const pb::Plan& plan);
ChunkMap MapToGroup(const pb::Plan& plan);

}  // namespace paceline
