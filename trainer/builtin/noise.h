// The made-up numbers of the synthetic model, by the formulas in docs/models.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/base/random.h"

namespace paceline {

// What a random number is for. It follows the seed in the number's path.
enum class NoiseFor { kInitialWeights = 0, kTarget = 1, kFixedGradient = 2, kIds = 3 };

struct Squares {
  double sum = 0;
  uint64_t count = 0;
};

// Returns a value in [-1, 1) and advances `key`. A Weyl sequence costs one addition an element, and
// its values still differ enough by place and key to expose a misplaced block.
inline float NextNoise(uint64_t& key) {
  const float value = 2 * UnitFloat(key) - 1;
  key += 0x9e3779b97f4a7c15;
  return value;
}

inline void FillWithNoise(uint64_t key, std::span<float> out) {
  for (float& value : out) value = NextNoise(key);
}

// out = in - noise, whose squares are added to `squares`. `in` may be `out`.
inline void SubtractNoise(const float* in, uint64_t& key, std::span<float> out, Squares& squares) {
  for (size_t i = 0; i < out.size(); ++i) {
    out[i] = in[i] - NextNoise(key);
    squares.sum += double{out[i]} * out[i];
  }
  squares.count += out.size();
}

}  // namespace paceline
