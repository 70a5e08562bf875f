#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <vector>

#include "core/spec/job_spec.h"
#include "trainer/builtin/mlp.h"
#include "trainer/builtin/optimizer.h"
#include "trainer/builtin/test_support.h"

namespace paceline {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

LabelledImages RandomImages(uint32_t count, uint32_t side, uint32_t classes, uint32_t seed) {
  std::mt19937 random(seed);
  const auto fill = [&](std::vector<uint32_t> shape, size_t size, uint32_t bound) {
    IdxArray array = {std::move(shape), std::make_unique<uint8_t[]>(size), size};
    std::generate_n(array.data.get(), size, [&] { return random() % bound; });
    return array;
  };
  return {fill({count, side, side}, size_t{count} * side * side, 256),
          fill({count}, count, classes)};
}

constexpr uint32_t kClasses = 3;
LabelledImages TrainSet(uint32_t side) { return RandomImages(700, side, kClasses, 1); }
LabelledImages TestSet(uint32_t side) { return RandomImages(600, side, kClasses, 2); }

std::unique_ptr<Model> Mlp(const std::vector<size_t>& hidden, uint32_t side, int threads = 1) {
  return MakeMlp(hidden, {TrainSet(side), TestSet(side), kClasses}, Blas::Load(threads).value());
}

struct Score {
  double loss = 0;
  double accuracy = 0;
};

// The network as plain loops over doubles. `weights` holds the tensors without gaps.
Score ReferenceScore(const std::vector<size_t>& widths, const std::vector<double>& weights,
                     const LabelledImages& set, const std::vector<uint64_t>& samples) {
  Score score;
  for (const uint64_t sample : samples) {
    std::vector<double> x;
    for (const uint8_t pixel : set.image(sample)) x.push_back(pixel / 255.0);
    const double* next = weights.data();
    for (size_t layer = 0; layer < widths.size(); ++layer) {
      std::vector<double> y(widths[layer]);
      for (double& sum : y) {
        for (const double input : x) sum += *next++ * (layer == 0 || input > 0 ? input : 0);
      }
      for (double& sum : y) sum += *next++;
      x = y;
    }
    double sum = 0;
    for (const double logit : x) sum += std::exp(logit);
    score.loss += (std::log(sum) - x[set.label(sample)]) / samples.size();
    if (x[set.label(sample)] == std::ranges::max(x)) score.accuracy += 1.0 / samples.size();
  }
  return score;
}

TEST(Mlp, NamesAndShapesItsTensorsAsSequentialDoes) {
  EXPECT_THAT(Mlp({5}, 2)->tensors(),
              ElementsAre(IsTensor("0.weight", {5, 4}), IsTensor("0.bias", {5}),
                          IsTensor("2.weight", {3, 5}), IsTensor("2.bias", {3})));
}

TEST(Mlp, InitialWeightsAreUniformWithinTheInverseRootOfTheFanIn) {
  const auto model = Mlp({400}, 4);
  Buffer weights(*model), other(*model);
  model->Initialize(1, weights.out());
  model->Initialize(2, other.out());
  EXPECT_NE(weights.values, other.values);
  for (const auto& [tensor, bound] : {std::pair{0, 0.25}, {1, 0.25}, {2, 0.05}}) {
    const std::span values(weights.in()[tensor], model->tensors()[tensor].size());
    double squares = 0;
    for (const float value : values) squares += value * value;
    EXPECT_NEAR(std::ranges::min(values), -0.98 * bound, 0.0201 * bound);
    EXPECT_NEAR(std::ranges::max(values), 0.98 * bound, 0.0201 * bound);
    EXPECT_NEAR(squares / values.size(), bound * bound / 3, 0.05 * bound * bound);
  }
}

TEST(Mlp, GradientMatchesFiniteDifferences) {
  const LabelledImages train = TrainSet(2);
  for (std::vector<size_t> widths : {std::vector<size_t>{}, {5, 4}}) {
    const auto model = Mlp(widths, 2);
    widths.push_back(kClasses);
    Buffer weights(*model), gradient(*model);
    model->Initialize(3, weights.out());
    for (float& weight : weights.values) weight *= 2;  // So that more ReLUs switch between samples.
    for (const size_t count : {7, 530, 1}) {
      const std::vector<uint64_t> samples = Samples(count);
      const auto loss = Compute(*model, {1, 0, samples}, weights, gradient);
      std::vector<double> moved(weights.values.begin(), weights.values.end());
      const double expected = ReferenceScore(widths, moved, train, samples).loss;
      EXPECT_NEAR(loss.value(), expected, 1e-6);
      for (size_t i = 0; i < moved.size(); ++i) {
        moved[i] += 1e-7;
        const double slope = (ReferenceScore(widths, moved, train, samples).loss - expected) / 1e-7;
        moved[i] = weights.values[i];
        ASSERT_NEAR(gradient.values[i], slope, 2e-6) << count << " samples, element " << i;
      }
    }
  }
}

TEST(Mlp, EvaluatesTheWholeTestSet) {
  const auto model = Mlp({6}, 3);
  Buffer weights(*model);
  model->Initialize(4, weights.out());
  const Score expected = ReferenceScore(
      {6, kClasses}, {weights.values.begin(), weights.values.end()}, TestSet(3), Samples(600));
  FakeRows rows;
  EXPECT_THAT(model->Evaluate(weights.in(), rows).value(),
              ElementsAre(FieldsAre("testAccuracy", testing::DoubleNear(expected.accuracy, 1e-9)),
                          FieldsAre("testLoss", testing::DoubleNear(expected.loss, 1e-6))));
}

TEST(Mlp, BitsDoNotDependOnAlignmentOrOnEarlierWork) {
  for (const int threads : {1, 3}) {
    const auto model = Mlp({130, 33}, 14, threads);
    const std::vector<ModelTensor> tensors = model->tensors();
    const auto compute = [&](size_t count, size_t gap) {
      Buffer weights(*model, gap), gradient(*model, gap);
      model->Initialize(5, weights.out());
      Compute(*model, {1, 0, Samples(count)}, weights, gradient);
      std::vector<float> packed;
      for (size_t t = 0; t < tensors.size(); ++t) {
        packed.insert(packed.end(), gradient.in()[t], gradient.in()[t] + tensors[t].size());
      }
      return packed;
    };
    for (const size_t count : {1, 37, 64, 200}) {
      const std::vector<float> expected = compute(count, 0);
      for (const size_t gap : {1, 2, 7, 12}) {
        compute(count + 40 * gap, gap);
        EXPECT_TRUE(compute(count, gap) == expected) << count << " samples, gap " << gap;
      }
    }
  }
}

TEST(Mlp, OffersEachLargeLayerOnceItIsFinalWithTheSmallOnesAfterIt) {
  const auto model = Mlp({130, 130, 20}, 12);
  Buffer weights(*model, 3), gradient(*model, 3);
  std::ranges::fill(gradient.values, 0);
  model->Initialize(6, weights.out());
  std::vector<std::pair<size_t, size_t>> ranges;
  std::vector<float> offered(gradient.values.size());
  const auto offer = [&](std::span<const float> part) {
    const size_t begin = part.data() - gradient.values.data();
    ranges.emplace_back(begin, begin + part.size());
    std::ranges::copy(part, &offered[begin]);
    return absl::OkStatus();
  };
  Compute(*model, {1, 0, Samples(600), offer}, weights, gradient);
  EXPECT_THAT(ranges, ElementsAre(FieldsAre(gradient.offsets[2], gradient.values.size()),
                                  FieldsAre(gradient.offsets[0], gradient.offsets[2])));
  EXPECT_TRUE(offered == gradient.values);
}

TEST(BuiltinOptimizer, AnEpochEndsWithAShortBatch) {
  EXPECT_EQ(TotalSteps(Spec("epochs: 5 batch_size: 256"), 60000), 5 * 235);
  EXPECT_EQ(TotalSteps(Spec("epochs: 5 batch_size: 256"), 256), 5);
  EXPECT_EQ(TotalSteps(Spec("steps: 7 batch_size: 256"), 60000), 7);
}

TEST(BuiltinOptimizer, CarriesEveryFieldAndPyTorchsDefaults) {
  const auto base = [](const std::string& text) {
    return BaseOptimizer(Spec("optimizer {" + text + "}"));
  };
  EXPECT_THAT(base("sgd { lr: 1 weight_decay: 2 momentum: 3 dampening: 4 nesterov: true }"),
              FieldsAre(PACELINE_SGD, 1, 0, 0, 0, 1, 2, 3, 4, 0, 0, 0, 0, 0, 0, nullptr));
  EXPECT_THAT(base("adam { lr: 1 weight_decay: 2 beta1: 3 beta2: 4 eps: 5 amsgrad: true }"),
              FieldsAre(PACELINE_ADAM, 0, 1, 0, 0, 1, 2, 0, 0, 3, 4, 5, 0, 0, 0, nullptr));
  EXPECT_THAT(base("adamw {}"), FieldsAre(PACELINE_ADAMW, 0, 0, 0, 0, 1e-3, 0.01, 0, 0, 0.9, 0.999,
                                          1e-8, 0, 0, 0, nullptr));
  EXPECT_THAT(
      base("adagrad { weight_decay: 2 lr_decay: 3 initial_accumulator_value: 4 }"),
      FieldsAre(PACELINE_ADAGRAD, 0, 0, 0, 0, 0.01, 2, 0, 0, 0, 0, 1e-10, 0, 3, 4, nullptr));
  EXPECT_THAT(
      base("rmsprop { weight_decay: 2 momentum: 3 centered: true }"),
      FieldsAre(PACELINE_RMSPROP, 0, 0, 1, 0, 0.01, 2, 3, 0, 0, 0, 1e-8, 0.99, 0, 0, nullptr));
}

TEST(BuiltinOptimizer, ScalesTheRateWithTheBatch) {
  pb::JobSpec spec = Spec("batch_size: 64 optimizer { sgd { lr: 1 } base_batch_size: 256 }");
  EXPECT_EQ(BaseOptimizer(spec).lr, 1);
  spec.mutable_optimizer()->set_lr_scaling(pb::OptimizerSpec::LR_SCALING_SQRT);
  EXPECT_EQ(BaseOptimizer(spec).lr, 0.5);
  spec.mutable_optimizer()->set_lr_scaling(pb::OptimizerSpec::LR_SCALING_LINEAR);
  EXPECT_EQ(BaseOptimizer(spec).lr, 0.25);
}

// The rates of all steps, at a full rate of 8.
std::vector<double> Rates(const std::string& schedule, uint64_t steps) {
  const pb::JobSpec spec = Spec("optimizer { schedule {" + schedule + "} }");
  std::vector<double> rates;
  for (uint64_t step = 1; step <= steps; ++step) {
    rates.push_back(ScheduledRate(spec.optimizer().schedule(), 8, step, steps));
  }
  return rates;
}

TEST(Schedule, WarmsUpAndThenDecaysInSteps) {
  EXPECT_THAT(Rates("", 2), ElementsAre(8, 8));
  EXPECT_THAT(Rates("warmup_steps: 4", 5), ElementsAre(2, 4, 6, 8, 8));
  EXPECT_THAT(Rates("step { every_steps: 2 gamma: 0.5 }", 5), ElementsAre(8, 8, 4, 4, 2));
  EXPECT_THAT(Rates("warmup_steps: 2 step { every_steps: 2 gamma: 0.5 }", 5),
              ElementsAre(4, 8, 8, 8, 4));
}

TEST(Schedule, CosineFollowsPyTorchsRecurrence) {
  const std::vector<double> rates = Rates("cosine { min_lr: 1 }", 50);
  const auto height = [](int step) { return 1 + std::cos(std::numbers::pi * step / 50); };
  double expected = 8;
  for (int step = 0; step < 50; ++step) {
    EXPECT_NEAR(rates[step], expected, 1e-12);
    expected = height(step + 1) / height(step) * (expected - 1) + 1;
  }
}

TEST(Schedule, CosineSpansTheStepsAfterTheWarmUp) {
  EXPECT_THAT(Rates("warmup_steps: 2 cosine {}", 5),
              testing::Pointwise(testing::DoubleNear(1e-12), {4, 8, 8, 6, 2}));
  EXPECT_THAT(Rates("warmup_steps: 2 cosine {}", 2), ElementsAre(4, 8));
}

}  // namespace
}  // namespace paceline
