// What a keyed table holds for an id that has no row: a function of (seed, table, id), the same on
// every machine. libpaceline has this too. It depends on nothing.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "core/base/random.h"

namespace paceline {

class FirstRows {
 public:
  FirstRows(uint64_t seed, std::string_view table, float deviation)
      : key_(Scramble(seed)), spread_(deviation * kUniformSpread) {
    for (const unsigned char byte : table) key_ = Scramble(key_ ^ byte);
  }

  // Uniform rather than normal, which would need the C library's functions and their rounding.
  void Fill(uint64_t id, std::span<float> row) const {
    const uint64_t key = Scramble(key_ ^ id);
    for (uint64_t i = 0; i < row.size(); ++i) {
      row[i] = (UnitFloat(Scramble(key + i)) - 0.5F) * spread_;
    }
  }

 private:
  static constexpr float kUniformSpread = 3.4641016F;  // The root of 12.

  uint64_t key_;
  float spread_;
};

}  // namespace paceline
