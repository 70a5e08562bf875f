// A stream of random choices that is the same on every machine and standard library.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <iterator>

#include "core/base/random.h"
#include "core/base/types.h"

namespace paceline::sim {

class Random {
 public:
  explicit Random(uint64_t key) : key_(key) {}

  uint64_t Bits() { return Scramble(key_ + ++drawn_); }
  // Both ends are included.
  uint64_t Between(uint64_t least, uint64_t most) { return least + Bits() % (most - least + 1); }
  bool Chance(double probability) { return UnitFloat(Bits()) < probability; }

  // Every order of magnitude is about equally likely, since races come at all scales.
  Duration Lapse(Duration least, Duration most) {
    const uint64_t octaves = std::bit_width(static_cast<uint64_t>(most / least));
    const Duration from = least * (int64_t{1} << Between(0, octaves - 1));
    return Duration(Between(from.count(), std::min(2 * from, most).count()));
  }

  template <typename Items>
  auto Pick(const Items& items) {
    return std::begin(items)[Between(0, std::size(items) - 1)];
  }
  template <typename T>
  T Pick(std::initializer_list<T> items) {
    return Pick<std::initializer_list<T>>(items);
  }

 private:
  uint64_t key_;
  uint64_t drawn_ = 0;
};

}  // namespace paceline::sim
