// A sum of doubles that does not depend on the order of its terms, or on how they are grouped.
//
// It is one long fixed-point number, so shards can add up their blocks' squares apart and still get
// the same norm for any number of shards, from messages of constant size.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

namespace paceline {

class ExactSum {
 public:
  // `term` must be finite and not negative. There is room for 2^32 terms.
  void Add(double term) {
    const auto bits = std::bit_cast<uint64_t>(term);
    const uint64_t exponent = (bits >> kFractionBits) & 0x7ff;
    if (exponent == 0) return;  // Zero, or too small to be the square of any float.
    const uint64_t one = uint64_t{1} << kFractionBits;
    auto value = static_cast<__uint128_t>(one | (bits & (one - 1))) << (exponent % kDigitBits);
    for (size_t i = exponent / kDigitBits; value != 0; ++i, value >>= kDigitBits) {
      digits_[i] += static_cast<uint32_t>(value);
    }
  }

  // Adds another sum, given by its digits().
  void Add(std::span<const uint64_t> digits) {
    for (size_t i = 0; i < digits.size() && i < digits_.size(); ++i) digits_[i] += digits[i];
  }

  [[nodiscard]] std::span<const uint64_t> digits() const { return digits_; }

  [[nodiscard]] double Value() const {
    double value = 0;
    int exponent = -1023 - kFractionBits;
    for (const uint64_t digit : digits_) {
      value += std::ldexp(static_cast<double>(digit), exponent);
      exponent += kDigitBits;
    }
    return value;
  }

 private:
  static constexpr int kFractionBits = 52;
  static constexpr int kDigitBits = 32;

  // Base 2^32, lowest first. Carries stay in the upper half of each word.
  std::array<uint64_t, 2048 / kDigitBits + 2> digits_{};
};

}  // namespace paceline
