// Sum and Squares, against the SIMD kernels.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/gpu/launches.h"
#include "kernels/gpu/test_machine.h"
#include "kernels/mean.h"

namespace paceline::kernels::gpu {
namespace {

using Floats = std::vector<float>;
using Numbers = std::vector<uint32_t>;

struct SumCase {
  Numbers micro_batches;
  std::vector<Segment> segments;
  std::vector<Floats> gradients;
  Floats factors;
  double total_weight = 3;

  size_t size() const { return segments.back().begin + segments.back().count; }
};

// Segments of the sizes, one after another with gaps, of two tensors in turn.
std::vector<Segment> SegmentsOf(const Numbers& sizes) {
  std::vector<Segment> segments;
  uint64_t begin = 0;
  for (const uint32_t size : sizes) {
    segments.push_back({begin, size, static_cast<uint32_t>(segments.size() % 2)});
    begin += size + segments.size() % 3;
  }
  return segments;
}

SumCase CaseOf(const Numbers& micro_batches, const Numbers& sizes, auto floats) {
  SumCase made = {micro_batches, SegmentsOf(sizes)};
  for (const uint32_t number : micro_batches) made.gradients.push_back(floats(made.size(), number));
  for (size_t i = 0; i < 2 * micro_batches.size(); ++i) made.factors.push_back(0.3F * (1 + i % 7));
  return made;
}

Numbers FirstNumbers(uint32_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Floats SimdSum(const SumCase& sum, Floats out) {
  for (const Segment& segment : sum.segments) {
    std::vector<kernels::Term> terms;
    for (size_t k = 0; k < sum.gradients.size(); ++k) {
      const float factor = sum.factors[segment.tensor * sum.gradients.size() + k];
      if (factor == 0) continue;
      terms.push_back({sum.micro_batches[k], factor, sum.gradients[k].data() + segment.begin});
    }
    std::fill_n(out.data() + segment.begin, segment.count, 0.0F);
    if (!terms.empty())
      MeanAndSquares({terms, sum.total_weight}, segment.count, &out[0] + segment.begin);
  }
  return out;
}

class SumTest : public OnMachine {
 protected:
  // The terms lie `offset`, `offset + skew`, ... floats past an aligned address.
  struct Layout {
    size_t offset = 0;
    size_t skew = 0;
    bool in_place = false;
  };

  Floats SumOf(const SumCase& sum, const Floats& before, Layout layout) {
    float* out = Put(before, layout.offset);
    std::vector<Term> terms;
    for (const Floats& gradient : sum.gradients) {
      const bool is_out = layout.in_place && &gradient == &sum.gradients.back();
      const size_t offset = (layout.offset + terms.size() * layout.skew) % 4;
      terms.push_back({sum.micro_batches[terms.size()], {is_out ? out : Put(gradient, offset)}});
    }
    uint32_t bits = 0;
    for (const Term& term : terms) bits |= term.micro_batch;
    Launch(Sum{Put(sum.segments),
               sum.segments.size(),
               Put(terms),
               static_cast<uint32_t>(terms.size()),
               Put(sum.factors),
               static_cast<float>(1 / sum.total_weight),
               {out},
               bits});
    Floats after = Get(out, before.size());
    CheckGuardsAndFree();
    return after;
  }

  testing::AssertionResult MatchesSimd(const SumCase& sum, Layout layout) {
    const Floats before = layout.in_place ? sum.gradients.back() : Floats(sum.size(), 77);
    return SameBits(SumOf(sum, before, layout), SimdSum(sum, before), Nans::kAlike);
  }
};
INSTANTIATE_TEST_SUITE_P(, SumTest, kEveryMachine, MachineName);

const Numbers kSegmentSizes = {4096, 0,  1,   2,   3,   4,    5,    6,    7,    8,    15,   16,  17,
                               63,   67, 130, 511, 513, 1023, 1029, 2047, 2051, 4093, 4095, 4096};

TEST_P(SumTest, MatchesSimdAtEverySizeAndOffset) {
  for (const uint32_t terms : {1, 2, 3, 4, 5, 8, 9, 17}) {
    const SumCase sum = CaseOf(FirstNumbers(terms), kSegmentSizes, OrdinaryFloats);
    for (size_t offset = 0; offset < 4; ++offset) {
      ASSERT_TRUE(MatchesSimd(sum, {offset, 0})) << terms << " terms at " << offset;
      ASSERT_TRUE(MatchesSimd(sum, {offset, 1})) << terms << " skewed terms at " << offset;
    }
    ASSERT_TRUE(MatchesSimd(sum, {.offset = 1, .in_place = true})) << terms << " terms in place";
  }
}

TEST_P(SumTest, AddsAsTheTreeIsWritten) {
  SumCase sum = CaseOf({1, 2, 3, 4, 7, 2048}, {50}, OrdinaryFloats);
  sum.total_weight = 4;
  Floats expected;
  for (size_t i = 0; i < sum.size(); ++i) {
    const auto term = [&](size_t k) { return sum.factors[k] * sum.gradients[k][i]; };
    expected.push_back((((term(0) + (term(1) + term(2))) + (term(3) + term(4))) + term(5)) / 4);
  }
  EXPECT_TRUE(SameBits(SumOf(sum, Floats(sum.size()), {}), expected));
}

TEST_P(SumTest, MatchesSimdForRandomTreesWithDroppedTerms) {
  std::mt19937 random(1);
  for (uint32_t trial = 0; trial < 400; ++trial) {
    const Numbers all = FirstNumbers(2U << (trial % 12));
    Numbers numbers;
    std::ranges::sample(all, std::back_inserter(numbers), 1 + random() % 19, random);
    SumCase sum = CaseOf(numbers, {23, 22}, trial % 5 == 0 ? AwkwardFloats : OrdinaryFloats);
    for (float& factor : sum.factors) factor = random() % 4 == 0 ? 0 : factor;
    ASSERT_TRUE(MatchesSimd(sum, {trial % 4, 1})) << testing::PrintToString(numbers);
  }
}

TEST_P(SumTest, TakesTheMostTerms) {
  EXPECT_TRUE(MatchesSimd(CaseOf(FirstNumbers(4096), {11, 6}, OrdinaryFloats), {1, 1}));
}

TEST_P(SumTest, FlushesAndOverflowsAsSimdDoes) {
  for (const uint32_t terms : {1, 2, 4, 8, 11}) {
    SumCase sum = CaseOf(FirstNumbers(terms), {4096, 1001}, AwkwardFloats);
    for (const double total_weight : {1.0, 3.0, 1e-30, 1e39}) {
      sum.total_weight = total_weight;
      ASSERT_TRUE(MatchesSimd(sum, {})) << terms << " terms over " << total_weight;
    }
    sum.total_weight = 1;
    for (const float factor : {1e-40F, -1.0F, 1e30F, std::numeric_limits<float>::max()}) {
      sum.factors[0] = factor;
      ASSERT_TRUE(MatchesSimd(sum, {})) << terms << " terms, one times " << factor;
    }
  }
}

TEST_P(SumTest, RoundsAsSimdDoesJustBelowTheLeastNormalNumber) {
  for (const float any : OrdinaryFloats(200, 1)) {
    const float factor = std::abs(any) / 2;
    const auto nearest = std::bit_cast<uint32_t>(std::numeric_limits<float>::min() / factor);
    SumCase sum = {{0}, {{0, 5, 0}}, {{}}, {factor}, 1};
    for (uint32_t i = 0; i < 5; ++i) {
      sum.gradients[0].push_back(std::bit_cast<float>(nearest - 2 + i));
    }
    ASSERT_TRUE(MatchesSimd(sum, {})) << factor;
  }
}

TEST_P(SumTest, DroppedTermsAreNotReadAndAreNotZeros) {
  const std::vector<Term> terms = {{0, {}}, {1, {Put(Floats(20, -0.0F))}}, {2, {}}};
  float* out = Put(Floats(20, 1));
  Launch(Sum{Put(std::vector<Segment>{{0, 10, 0}, {10, 10, 1}}),
             2,
             Put(terms),
             3,
             Put(Floats{0, 1, 0, 0, 0, 0}),
             1,
             {out}});
  EXPECT_TRUE(SameBits(Get(out, 10), Floats(10, -0.0F)));
  EXPECT_TRUE(SameBits(Get(out + 10, 10), Floats(10, 0.0F)));
}

TEST_P(SumTest, WithoutTermsGivesZeros) {
  float* out = Put(Floats(9, 1));
  Launch(Sum{.segments = Put(std::vector<Segment>{{0, 9, 0}}), .segment_count = 1, .out = {out}});
  EXPECT_TRUE(SameBits(Get(out, 9), Floats(9, 0.0F)));
}

TEST_P(SumTest, ReachesPastFourBillionFloats) {
  constexpr uint64_t kBegin = (uint64_t{5} << 32) - 7;
  constexpr uint32_t kTensor = 0x8000'0001;
  const SumCase sum = CaseOf({0, 1}, {30}, OrdinaryFloats);
  const std::vector<Term> terms = {{0, {Put(sum.gradients[0]), kBegin}},
                                   {1, {ArrayAround(Put(sum.gradients[1]), kBegin - 3), 3}}};
  const Segment* segment = Put(std::vector<Segment>{{kBegin, 30, kTensor}});
  float* out = Put(Floats(30));
  Launch(Sum{segment,
             1,
             Put(terms),
             2,
             ArrayAround(Put(sum.factors), uint64_t{kTensor} * 2),
             1.0F / 3,
             {ArrayAround(out, kBegin)}});
  const Floats expected = SimdSum(sum, Floats(30));
  EXPECT_TRUE(SameBits(Get(out, 30), expected));

  double* squares = Put(std::vector<double>(1));
  Launch(Squares{segment, 1, {ArrayAround(out, kBegin - 3), 3}, squares});
  const kernels::Term whole = {0, 1, expected.data()};
  EXPECT_EQ(Get(squares, 1)[0], MeanAndSquares({{&whole, 1}}, 30, nullptr));
}

TEST_P(SumTest, NeitherUsesNorChangesTheCallersMode) {
  SumCase sum = CaseOf({0, 1, 2}, {100}, OrdinaryFloats);
  sum.total_weight = 4;
  std::fesetround(FE_UPWARD);
  EXPECT_TRUE(MatchesSimd(sum, {}));
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
}

class SquaresTest : public OnMachine {
 protected:
  std::vector<double> SquaresOf(const std::vector<Segment>& segments, const Floats& values,
                                size_t offset) {
    double* out = Put(std::vector<double>(segments.size(), -1));
    Launch(Squares{Put(segments), segments.size(), {Put(values, offset)}, out});
    return Get(out, segments.size());
  }
};
INSTANTIATE_TEST_SUITE_P(, SquaresTest, kEveryMachine, MachineName);

TEST_P(SquaresTest, MatchesSimdAtEverySizeAndOffset) {
  Numbers sizes = FirstNumbers(150);
  sizes.insert(sizes.end(), kSegmentSizes.begin(), kSegmentSizes.end());
  const std::vector<Segment> segments = SegmentsOf(sizes);
  for (const auto floats : {OrdinaryFloats, AwkwardFloats}) {
    const Floats values = floats(segments.back().begin + segments.back().count, 1);
    std::vector<double> expected;
    for (const Segment& segment : segments) {
      const kernels::Term term = {0, 1, &values[segment.begin]};
      expected.push_back(MeanAndSquares({{&term, 1}}, segment.count, nullptr));
    }
    for (size_t offset = 0; offset < 4; ++offset) {
      ASSERT_TRUE(SameBits(SquaresOf(segments, values, offset), expected, Nans::kAlike)) << offset;
    }
  }
}

TEST_P(SquaresTest, IsFiniteExactlyIfEveryElementIs) {
  using Limits = std::numeric_limits<float>;
  constexpr uint32_t kSize = 150;
  for (const float odd : {Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()}) {
    // Each segment has it in another place, and the last nowhere.
    Floats values((kSize + 1) * kSize, Limits::max());
    std::vector<Segment> segments;
    for (uint32_t i = 0; i <= kSize; ++i) segments.push_back({i * kSize, kSize});
    for (uint32_t i = 0; i < kSize; ++i) values[i * kSize + i] = odd;
    const std::vector<double> squares = SquaresOf(segments, values, 1);
    for (uint32_t i = 0; i <= kSize; ++i) ASSERT_EQ(std::isfinite(squares[i]), i == kSize) << i;
  }
}

}  // namespace
}  // namespace paceline::kernels::gpu
