// What loops over a table's rows do to each. Rows are short and lie anywhere, so a call for each,
// or a wait for memory, would cost more than the work. It depends on nothing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace paceline {

// A loop asks for the row that it will need this many turns later.
inline constexpr size_t kRowsAhead = 12;
inline constexpr size_t kLineFloats = 16;

inline void PrefetchRow(const float* row, size_t width) {
  for (size_t i = 0; i < std::min(width, 16 * kLineFloats); i += kLineFloats) {
    __builtin_prefetch(row + i, /*rw=*/0, /*locality=*/2);
  }
}

// These go in runs of a fixed length, which the compiler turns into vectors.

inline void CopyRow(const float* from, size_t width, float* to) {
  for (; width >= kLineFloats; width -= kLineFloats, from += kLineFloats, to += kLineFloats) {
    std::memcpy(to, from, kLineFloats * sizeof(float));
  }
  for (size_t i = 0; i < width; ++i) to[i] = from[i];
}

inline void AddTo(float* __restrict sum, const float* __restrict term, size_t width) {
  for (; width >= kLineFloats; width -= kLineFloats, sum += kLineFloats, term += kLineFloats) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kLineFloats; ++i) sum[i] += term[i];
  }
  for (size_t i = 0; i < width; ++i) sum[i] += term[i];
}

}  // namespace paceline
