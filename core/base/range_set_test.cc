#include "core/base/range_set.h"

#include <gtest/gtest.h>

#include <bit>
#include <cstdint>
#include <random>

namespace paceline {
namespace {

RangeSet SetOf(uint64_t bits) {
  RangeSet set;
  for (uint64_t i = 0; i < 64; ++i) {
    const uint64_t position = i * 37 % 64;  // In no order.
    if ((bits >> position & 1) != 0) set.Add({position, position + 1});
  }
  return set;
}

TEST(RangeSet, AgreesWithTheBitsOfAWord) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  for (int i = 0; i < 2000; ++i) {
    const uint64_t a = random() | (i % 2 == 0 ? random() : 0);
    const uint64_t b = random() & (i % 3 == 0 ? random() : ~uint64_t{0});
    EXPECT_EQ(SetOf(a) | SetOf(b), SetOf(a | b));
    EXPECT_EQ(SetOf(a) & SetOf(b), SetOf(a & b));
    EXPECT_EQ(SetOf(a) - SetOf(b), SetOf(a & ~b));
    EXPECT_EQ(SetOf(a).size(), std::popcount(a));
    EXPECT_EQ(SetOf(a).runs().size(), std::popcount(a & ~(a << 1)));
    EXPECT_EQ(SetOf(a).First(std::popcount(a & 0xfffff)), SetOf(a & 0xfffff));
    EXPECT_TRUE(SetOf(a).Contains(SetOf(a & b)));
  }
}

}  // namespace
}  // namespace paceline
