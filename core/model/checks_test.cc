#include "core/model/checks.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "core/base/random.h"

namespace paceline {
namespace {

std::vector<float> Noise(uint64_t seed, size_t count) {
  std::vector<float> floats(count);
  for (size_t i = 0; i < count; ++i) floats[i] = UnitFloat(Draw(seed, i)) - 0.5F;
  return floats;
}

pb::Fingerprint FingerprintOf(std::span<const float> gradient, const char* platform = "") {
  Fingerprinter fingerprinter(/*tensors=*/1, /*weight=*/1);
  fingerprinter.AddGradient(0, 0, gradient);
  pb::Fingerprint fingerprint;
  Write(fingerprinter, fingerprint);
  fingerprint.set_platform(platform);
  return fingerprint;
}

TEST(FingerprintTest, AnyBitChangesTheChecksumButTheSignOfAZero) {
  std::vector<float> gradient = Noise(1, 9000);
  gradient[5] = 0;
  const uint64_t checksum = FingerprintOf(gradient).checksum();
  for (uint32_t bit = 0; bit < 32; ++bit) {
    std::vector<float> other = gradient;
    float& value = other[8999 - 280 * bit];
    value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) ^ (1U << bit));
    EXPECT_NE(FingerprintOf(other).checksum(), checksum) << bit;
  }
  gradient[5] = -0.0F;
  EXPECT_EQ(FingerprintOf(gradient).checksum(), checksum);
}

TEST(FingerprintTest, ThePlaceOfARowMattersAndTheOrderOfRowsDoesNot) {
  const std::vector<float> a = Noise(1, 7);
  const std::vector<float> b = Noise(2, 7);
  const auto checksum = [](uint64_t id, const auto& row, uint64_t other_id, const auto& other) {
    Fingerprinter fingerprinter(1, 1);
    fingerprinter.AddRow(0, id, row);
    fingerprinter.AddRow(0, other_id, other);
    return fingerprinter.checksum();
  };
  EXPECT_EQ(checksum(3, a, 4, b), checksum(4, b, 3, a));
  EXPECT_NE(checksum(3, a, 4, b), checksum(4, a, 3, b));
}

TEST(LikenessTest, OnlyUnlikePlatformsMayDifferAndOnlyByALittle) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const std::vector<float> gradient = Noise(seed, 100 + 50 * seed);
    const auto moved = [&](float share, const char* platform) {
      std::vector<float> other = Noise(~seed, gradient.size());
      for (size_t i = 0; i < other.size(); ++i) other[i] = gradient[i] + share * other[i];
      return Compare(FingerprintOf(gradient), FingerprintOf(other, platform), /*on_gpu=*/false);
    };
    EXPECT_EQ(moved(0, "another"), Likeness::kSame);
    EXPECT_EQ(moved(1e-6F, ""), Likeness::kDifferent);
    EXPECT_EQ(moved(0.03F, "another"), Likeness::kRounding) << seed;
    EXPECT_EQ(moved(0.4F, "another"), Likeness::kDifferent) << seed;
  }
}

TEST(LikenessTest, AnOverflowOnOneSideIsNoRounding) {
  const std::vector<float> overflown = {1, std::numeric_limits<float>::infinity()};
  EXPECT_EQ(Compare(FingerprintOf(Noise(1, 2)), FingerprintOf(overflown, "another"), false),
            Likeness::kDifferent);
}

TEST(CheckedStepsTest, AreThatFractionAndDoNotKeepToOnePhase) {
  pb::Plan plan;
  plan.mutable_declaration()->set_steps(1'000'000);
  for (const double fraction : {0.003, 0.01, 0.3, 0.7, 1.0}) {
    plan.mutable_spec()->mutable_check()->set_fraction(fraction);
    double checked = 0;
    double even = 0;
    for (uint64_t step = 4; step < 100'004; ++step) {
      const bool is_checked = IsCheckedStep(plan, Step{step});
      checked += is_checked ? 1 : 0;
      even += is_checked && step % 2 == 0 ? 1 : 0;
    }
    EXPECT_NEAR(checked, 100'000 * fraction, 100 * fraction + 2);
    EXPECT_NEAR(even / checked, 0.5, 0.15) << fraction;
  }
}

TEST(CheckedStepsTest, IncludeTheFirstThreeAndTheLastUnlessChecksAreOff) {
  pb::Plan plan;
  plan.mutable_declaration()->set_steps(9);
  const auto checked = [&] {
    std::vector<uint64_t> steps;
    for (uint64_t step = 1; step <= 9; ++step) {
      if (IsCheckedStep(plan, Step{step})) steps.push_back(step);
    }
    return steps;
  };
  EXPECT_THAT(checked(), testing::ElementsAre(1, 2, 3, 9));
  plan.mutable_spec()->mutable_check()->set_fraction(0);
  EXPECT_THAT(checked(), testing::IsEmpty());
}

}  // namespace
}  // namespace paceline
