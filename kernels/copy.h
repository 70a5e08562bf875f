// Moves gradients and a table's rows at the speed of memory. Everything here may be called from any
// thread, and nothing allocates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace paceline::kernels {

// Copies past the cache. What will have left the cache before anybody reads it is written sooner
// if its memory is not read first.
void Stream(const float* from, size_t count, float* to);

// Copies `rows[numbers[i]]` to the i-th `width` floats of `out`, past the cache if they are many.
void GatherRows(std::span<const float* const> rows, std::span<const uint32_t> numbers, size_t width,
                float* out);

// Adds the i-th `width` floats of `rows` to row `numbers[i]` of `sums`, in order, and in the
// caller's floating-point mode. The first `begun` sums have terms already. The others must first
// occur in ascending order, and each starts as a copy of its first term.
void SumRows(const float* rows, std::span<const uint32_t> numbers, size_t width, size_t begun,
             float* sums);

}  // namespace paceline::kernels
