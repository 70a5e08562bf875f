// Checksums of a holder's flat arrays, for comparing it with the others that hold the same chunks.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "core/state/shard.h"

namespace paceline {

struct ChecksumWork {
  uint64_t bytes = 0;
  // The shard must apply no step until this has run.
  std::function<pb::StateChecksums()> run;
};

// `runs` cut the shard's floats wherever the holders change. Tables, buffers and frozen weights are
// left out: a difference there shows in the micro-batches that read it.
ChecksumWork ChecksumState(const Shard& shard, std::span<const Range> runs);

}  // namespace paceline
