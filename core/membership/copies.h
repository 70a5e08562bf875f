// Chooses the holders of each chunk, so that no one machine's loss takes all its copies.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace paceline {

struct CopyPlacement {
  // Processes are given by their places in `nodes`.
  std::vector<uint32_t> ring;                  // Neighbours are on different nodes, where possible.
  std::vector<std::vector<uint32_t>> holders;  // Of the chunk that begins with each process.
};

// There is a chunk for each process. Its holders are that process and the next ones around a ring,
// passing over those on a node that has a copy already, for as long as there are others.
CopyPlacement PlaceCopies(std::span<const std::string> nodes, uint32_t copies);

}  // namespace paceline
