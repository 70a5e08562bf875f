// Random numbers as a function of a key, the same on every machine and standard library.
#pragma once

#include <cstdint>

namespace paceline {

// SplitMix64's output function: a bijection in which every input bit affects every output bit.
constexpr uint64_t Scramble(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// The random number named by `seed` and a path of integers, such as (step, micro-batch).
template <typename... Path>
constexpr uint64_t Draw(uint64_t seed, Path... path) {
  uint64_t key = Scramble(seed);
  ((key = Scramble(key ^ static_cast<uint64_t>(path))), ...);
  return key;
}

// Maps a random number to [0, 1).
constexpr float UnitFloat(uint64_t random) { return static_cast<float>(random >> 40) * 0x1p-24F; }

}  // namespace paceline
