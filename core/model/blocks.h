// The units of a flat array. libpaceline has this too. It depends on nothing.
#pragma once

#include <cstdint>

namespace paceline {

// The unit of chunks and of a norm's partial sums. It is a whole number of pages, so that a trainer
// can map several chunks side by side.
inline constexpr uint64_t kBlockFloats = 4096;
// Every tensor starts a cache line.
inline constexpr uint64_t kTensorAlignmentFloats = 16;

constexpr uint64_t FloatsFor(uint64_t bytes) { return (bytes + sizeof(float) - 1) / sizeof(float); }

}  // namespace paceline
