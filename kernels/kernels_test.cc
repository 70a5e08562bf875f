#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <xmmintrin.h>

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/copy.h"
#include "kernels/mean.h"
#include "kernels/optimizer.h"

namespace paceline::kernels {
namespace {

using Floats = std::vector<float>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

std::vector<int64_t> Targets() {
  std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  std::erase_if(targets, [](int64_t target) { return target == HWY_SSSE3 || target == HWY_SSE4; });
  return targets;
}

testing::AssertionResult SameBits(const Floats& actual, const Floats& expected) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "sizes differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::bit_cast<uint32_t>(actual[i]) != std::bit_cast<uint32_t>(expected[i])) {
      return testing::AssertionFailure()
             << "element " << i << " is " << actual[i] << ", off by " << actual[i] - expected[i];
    }
  }
  return testing::AssertionSuccess();
}

Floats RandomFloats(size_t count, std::mt19937& random) {
  Floats values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

// Random gradients for the given micro-batch numbers.
class Gradients {
 public:
  Gradients(const std::vector<uint32_t>& numbers, size_t count, std::mt19937& random) {
    for (const uint32_t number : numbers) {
      const auto weight = static_cast<float>(1 + random() % 37);
      terms_.push_back({number, weight, values_.emplace_back(RandomFloats(count, random)).data()});
      total_weight_ += weight;
    }
  }

  // Valid until the next call.
  Mean From(size_t offset) {
    shifted_ = terms_;
    for (Term& term : shifted_) term.gradient += offset;
    return {shifted_, total_weight_};
  }

  // Builds the tree from the leaves up, halving every number at each level.
  float ReferenceMean(size_t i) const {
    std::vector<std::pair<uint32_t, float>> level;
    level.reserve(terms_.size());
    for (const Term& term : terms_) {
      level.emplace_back(term.micro_batch, term.weight * term.gradient[i]);
    }
    while (level.size() > 1) {
      size_t parents = 0;
      for (auto [number, value] : level) {
        if (parents > 0 && level[parents - 1].first == number / 2) {
          level[parents - 1].second += value;
        } else {
          level[parents++] = {number / 2, value};
        }
      }
      level.resize(parents);
    }
    return level[0].second * static_cast<float>(1 / total_weight_);
  }

 private:
  std::vector<Floats> values_;
  std::vector<Term> terms_, shifted_;
  double total_weight_ = 0;
};

// torch.optim on one parameter, in floats that round as PyTorch's do, or in doubles.
template <typename T>
struct ReferenceParameter {
  T weight;
  T first = 0, second = 0, largest = 0, buffer = 0;

  static T Lerp(T start, T end, T rate) {
    return rate < 0.5 ? std::fma(rate, end - start, start) : std::fma(rate - 1, end - start, end);
  }

  void Step(const Hyperparameters& h, int step, Clip clip, T g) {
    g = std::clamp<T>(g * clip.scale, -clip.limit, clip.limit);
    if (h.maximize) g = -g;
    if (h.algorithm == Algorithm::kAdamW) {
      weight *= T(1 - h.lr * h.weight_decay);
    } else if (h.weight_decay != 0) {
      g = std::fma(T(h.weight_decay), weight, g);
    }
    if (h.algorithm == Algorithm::kSgd) {
      if (h.momentum != 0) {
        buffer = step == 1 ? g : std::fma(T(1 - h.dampening), g, buffer * T(h.momentum));
        g = h.nesterov ? std::fma(T(h.momentum), buffer, g) : buffer;
      }
      weight = std::fma(T(-h.lr), g, weight);
    } else if (h.algorithm == Algorithm::kAdagrad) {
      second = std::fma(g, g, step == 1 ? T(h.initial_accumulator_value) : second);
      weight -= T(h.lr / (1 + (step - 1) * h.lr_decay)) * g / (std::sqrt(second) + T(h.eps));
    } else if (h.algorithm == Algorithm::kRmsprop) {
      second = std::fma(T(1 - h.alpha) * g, g, second * T(h.alpha));
      if (h.centered) first = Lerp(first, g, T(1 - h.alpha));
      const T deviation = std::sqrt(std::fma(-first, first, second)) + T(h.eps);
      buffer = buffer * T(h.momentum) + g / deviation;
      weight =
          h.momentum != 0 ? std::fma(T(-h.lr), buffer, weight) : weight - T(h.lr) * g / deviation;
    } else {
      first = Lerp(first, g, T(1 - h.beta1));
      second = std::fma(T(1 - h.beta2) * g, g, second * T(h.beta2));
      largest = h.amsgrad ? std::max(largest, second) : second;
      const T deviation = std::sqrt(largest) / T(std::sqrt(1 - std::pow(h.beta2, step))) + T(h.eps);
      weight -= T(h.lr / (1 - std::pow(h.beta1, step))) * first / deviation;
    }
  }
};

// Weights with exactly the state that their optimizer asks for.
struct Shard {
  Shard(const Hyperparameters& h, Floats initial)
      : weights(std::move(initial)), state(StateArrays(h), Floats(weights.size())) {}

  Parameters Range(size_t offset, size_t count) {
    Parameters parameters = {weights.data() + offset, {}, count};
    for (size_t k = 0; k < state.size(); ++k) parameters.state[k] = state[k].data() + offset;
    return parameters;
  }

  Floats weights;
  std::vector<Floats> state;
};

using enum Algorithm;
constexpr Hyperparameters kPlainAdam = {kAdam, 1e-3, 0, 0, 0, 0.9, 0.999, 1e-8};
// clang-format off
constexpr Hyperparameters kOptimizers[] = {
    {.algorithm = kSgd, .lr = 0.01},
    {.algorithm = kSgd, .lr = 0.01, .weight_decay = 0.1, .momentum = 0.9, .dampening = 0.3},
    {.algorithm = kSgd, .lr = 0.01, .momentum = 0.9, .nesterov = true, .maximize = true},
    kPlainAdam,
    {.algorithm = kAdam, .lr = 1e-3, .weight_decay = 0.1, .beta1 = 0.3, .beta2 = 0.9, .eps = 1e-3,
     .amsgrad = true},
    {.algorithm = kAdamW, .lr = 1e-3, .weight_decay = 0.1, .beta1 = 0.9, .beta2 = 0.999,
     .eps = 1e-8, .maximize = true},
    {.algorithm = kAdagrad, .lr = 0.01, .eps = 1e-10},
    {.algorithm = kAdagrad, .lr = 0.01, .weight_decay = 0.1, .eps = 1e-10, .lr_decay = 0.05,
     .initial_accumulator_value = 0.5},
    {.algorithm = kRmsprop, .lr = 1e-3, .eps = 1e-8, .alpha = 0.99},
    {.algorithm = kRmsprop, .lr = 1e-3, .momentum = 0.5, .eps = 1e-8, .alpha = 0.99},
    {.algorithm = kRmsprop, .lr = 1e-3, .eps = 1e-8, .alpha = 0.9, .centered = true},
    {.algorithm = kRmsprop, .lr = 1e-3, .weight_decay = 0.1, .momentum = 0.5, .eps = 1e-8,
     .alpha = 0.9, .centered = true},
};
// clang-format on

class KernelsTest : public testing::TestWithParam<int64_t> {
 protected:
  KernelsTest() { hwy::SetSupportedTargetsForTest(GetParam()); }
  ~KernelsTest() override { hwy::SetSupportedTargetsForTest(0); }

  // Checks the elements, their neighbours, and the bits of the sum of squares.
  void CheckMeasure(const std::vector<uint32_t>& numbers, size_t offset, size_t count) {
    SCOPED_TRACE(testing::Message() << numbers.size() << " terms, " << count << " elements");
    Gradients gradients(numbers, offset + count, random_);
    Floats out(count + 2, 7);
    Floats expected = out;
    std::array<double, 16> partial_sums = {};
    for (size_t i = 0; i < count; ++i) {
      const double mean = expected[1 + i] = gradients.ReferenceMean(offset + i);
      partial_sums[i % 16] += mean * mean;
    }
    const auto four = [&](size_t i) {
      return (partial_sums[i] + partial_sums[i + 8]) + (partial_sums[i + 4] + partial_sums[i + 12]);
    };
    const double squares = (four(0) + four(2)) + (four(1) + four(3));

    EXPECT_EQ(MeanAndSquares(gradients.From(offset), count, out.data() + 1), squares);
    EXPECT_EQ(MeanAndSquares(gradients.From(offset), count, nullptr), squares);
    EXPECT_TRUE(SameBits(out, expected));
  }

  std::mt19937 random_{1};
};

INSTANTIATE_TEST_SUITE_P(, KernelsTest, testing::ValuesIn(Targets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

TEST_P(KernelsTest, MeanFollowsTheTreeOfEverySetOfNineMicroBatches) {
  for (uint32_t set = 1; set < 1U << 9; ++set) {
    std::vector<uint32_t> numbers;
    for (uint32_t number = 0; number < 9; ++number) {
      if ((set >> number & 1) != 0) numbers.push_back(number);
    }
    CheckMeasure(numbers, set % 16, 21);
  }
}

TEST_P(KernelsTest, MeanHasTheSameBitsAtAnySizeAndAlignment) {
  for (const size_t count : {0, 1, 2, 7, 8, 15, 16, 17, 33, 1023, 1024, 1025, 4096}) {
    CheckMeasure({0, 1}, count % 13, count);
    CheckMeasure({0, 1, 2, 3, 4, 5, 6}, count % 13, count);
  }
}

TEST_P(KernelsTest, MeanTakesThousandsOfTermsWithGaps) {
  std::vector<uint32_t> numbers = {3};
  while (numbers.size() < 4096) numbers.push_back(numbers.back() + 1 + random_() % 5);
  CheckMeasure(numbers, 1, 19);
}

TEST_P(KernelsTest, MeanTakesTheDeepestTree) {
  std::vector<uint32_t> numbers = {0};
  for (int bit = 0; bit < 32; ++bit) numbers.push_back(1U << bit);
  CheckMeasure(numbers, 0, 1030);
}

TEST_P(KernelsTest, SumOfSquaresIsFiniteExactlyIfEveryElementIs) {
  Floats values(37, std::numeric_limits<float>::max());
  const Term term = {0, 1, values.data()};
  const Mean mean = {{&term, 1}, 1};
  EXPECT_TRUE(std::isfinite(MeanAndSquares(mean, values.size(), nullptr)));
  for (float& value : values) {
    for (const float bad : {kInfinity, -kInfinity, std::nanf("")}) {
      value = bad;
      EXPECT_FALSE(std::isfinite(MeanAndSquares(mean, values.size(), nullptr)));
    }
    value = 1e30F;
  }
}

TEST_P(KernelsTest, MomentumSeesTheMeanOfAStepNotEachGradient) {
  const Hyperparameters h = {.algorithm = kSgd, .lr = 0.1, .momentum = 0.9};
  const float one = 1, three = 3;
  const Term terms[] = {{0, 1, &one}, {1, 1, &three}};
  Shard shard(h, {0});
  Update(h, 1, {terms, 2}, {}, shard.Range(0, 1));
  EXPECT_FLOAT_EQ(shard.weights[0], -0.2F);
  Update(h, 2, {terms, 2}, {}, shard.Range(0, 1));
  EXPECT_FLOAT_EQ(shard.weights[0], -0.58F);
}

TEST_P(KernelsTest, OptimizersFollowAScalarLoopHoweverTheyAreCut) {
  constexpr size_t kCount = 75;
  for (const Hyperparameters& h : kOptimizers) {
    SCOPED_TRACE(testing::Message() << "optimizer " << &h - kOptimizers);
    Shard shard(h, RandomFloats(kCount, random_));
    std::vector<ReferenceParameter<float>> rounded;
    std::vector<ReferenceParameter<double>> exact;
    for (const float weight : shard.weights) {
      rounded.push_back({weight});
      exact.push_back({weight});
    }
    for (int step = 1; step <= 100; ++step) {
      std::vector<uint32_t> numbers = {0, 2, 3, 4, 7, 8};
      numbers.resize(1 + step % 6);
      Gradients gradients(numbers, kCount, random_);
      const Clip clip = step % 5 == 0 ? Clip{0.7F, 0.2F} : Clip{};
      for (size_t offset = 0, count = 0; offset < kCount; offset += count) {
        count = random_() % (kCount - offset + 1);
        Update(h, step, gradients.From(offset), clip, shard.Range(offset, count));
      }
      for (size_t i = 0; i < kCount; ++i) {
        const float mean = gradients.ReferenceMean(i);
        rounded[i].Step(h, step, clip, mean);
        exact[i].Step(h, step, clip, mean);
      }
    }
    for (size_t i = 0; i < kCount; ++i) {
      ASSERT_EQ(shard.weights[i], rounded[i].weight);
      ASSERT_NEAR(shard.weights[i], exact[i].weight, 1e-5);
    }
  }
}

TEST_P(KernelsTest, AStoredMeanUpdatesLikeAFusedOne) {
  constexpr size_t kCount = 2100;
  for (const Hyperparameters& h : kOptimizers) {
    Shard fused(h, RandomFloats(kCount, random_));
    Shard stored = fused;
    int64_t step = 0;
    for (const auto& numbers : {std::vector<uint32_t>{1, 2, 3}, {0, 1, 2, 4, 5, 9}}) {
      Gradients gradients(numbers, kCount, random_);
      Update(h, ++step, gradients.From(0), {0.9F, 0.5F}, fused.Range(0, kCount));
      Floats mean(kCount);
      MeanAndSquares(gradients.From(0), kCount, mean.data());
      const Term term = {0, 1, mean.data()};
      Update(h, step, {{&term, 1}, 1}, {0.9F, 0.5F}, stored.Range(0, kCount));
    }
    EXPECT_TRUE(SameBits(fused.weights, stored.weights));
    EXPECT_EQ(fused.state, stored.state);
  }
}

TEST_P(KernelsTest, MomentsNeverBecomeDenormal) {
  Shard shard(kPlainAdam, Floats(17, 1));
  Floats gradient(17, 1e-17F);
  const Term term = {0, 1, gradient.data()};
  for (int step = 1; step <= 3000; ++step) {
    Update(kPlainAdam, step, {{&term, 1}, 1}, {}, shard.Range(0, 17));
    std::ranges::fill(gradient, 0);
    for (const Floats& moment : shard.state) {
      for (const float value : moment) ASSERT_NE(std::fpclassify(value), FP_SUBNORMAL) << step;
    }
  }
  EXPECT_EQ(shard.state[1], Floats(17, 0));
}

TEST_P(KernelsTest, StreamCopiesExactlyItsFloatsAtAnyAlignment) {
  Floats from(1100);
  std::iota(from.begin(), from.end(), 1);
  for (size_t start = 0; start < 16; ++start) {
    for (const size_t count : {0, 5, 16, 47, 1099}) {
      Floats to(1120);
      Floats expected = to;
      std::copy_n(&from[1], count, &expected[start]);
      Stream(&from[1], count, &to[start]);
      ASSERT_EQ(to, expected);
    }
  }
}

TEST_P(KernelsTest, RowsAreGatheredWhetherFewOrMany) {
  Floats table(3 * 4096);
  std::iota(table.begin(), table.end(), 1);
  const std::vector<const float*> rows = {&table[4096], &table[8192], &table[1]};
  for (const size_t width : {1, 19, 64, 4096}) {
    std::vector<uint32_t> numbers(520);
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = i * i / 7 % rows.size();
    Floats room(numbers.size() * width + 16);
    // Only whole lines go past the cache.
    float* out = room.data();
    while (reinterpret_cast<uintptr_t>(out) % 64 != 0) ++out;
    GatherRows(rows, numbers, width, out);
    for (size_t i = 0; i < numbers.size(); ++i) {
      ASSERT_EQ(std::memcmp(out + i * width, rows[numbers[i]], width * sizeof(float)), 0);
    }
  }
}

TEST_P(KernelsTest, RowsAreSummedInOrderFromTheirFirstTerm) {
  const std::vector<uint32_t> numbers = {1, 0, 1, 2, 1};
  for (const size_t width : {1, 19, 64}) {
    Floats rows;
    for (const float value : {1e8F, 2.F, -1e8F, -0.F, 1.F}) rows.insert(rows.end(), width, value);
    Floats sums(3 * width, 5);
    SumRows(rows.data(), numbers, width, /*begun=*/1, sums.data());
    for (size_t i = 0; i < width; ++i) {
      EXPECT_EQ(sums[i], 7);
      EXPECT_EQ(sums[width + i], 1);
      EXPECT_EQ(std::bit_cast<uint32_t>(sums[2 * width + i]), std::bit_cast<uint32_t>(-0.F));
    }
  }
}

TEST_P(KernelsTest, CallersFloatModeIsNeitherUsedNorChanged) {
  Gradients gradients({0, 1, 2}, 40, random_);
  Shard expected(kPlainAdam, RandomFloats(40, random_));
  Shard actual = expected;
  const Mean mean = gradients.From(0);
  Update(kPlainAdam, 1, mean, {}, expected.Range(0, 40));
  const double squares = MeanAndSquares(mean, 40, nullptr);

  std::fesetround(FE_UPWARD);
  const unsigned before = _mm_getcsr();
  Update(kPlainAdam, 1, mean, {}, actual.Range(0, 40));
  const double upward_squares = MeanAndSquares(mean, 40, nullptr);
  const unsigned after = _mm_getcsr();
  std::fesetround(FE_TONEAREST);

  EXPECT_EQ(after, before);
  EXPECT_EQ(upward_squares, squares);
  EXPECT_TRUE(SameBits(actual.weights, expected.weights));
}

}  // namespace
}  // namespace paceline::kernels
