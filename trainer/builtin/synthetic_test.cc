#include "trainer/builtin/synthetic.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <set>

#include "trainer/builtin/test_support.h"

namespace paceline {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

// The formula of docs/models.md.
float Noise(uint64_t key, uint64_t i) {
  return static_cast<float>((key + i * 0x9e3779b97f4a7c15) >> 40) / (1 << 23) - 1;
}

TEST(Synthetic, QuadraticGradientIsTheWeightsMinusTheTarget) {
  const auto model = MakeSynthetic(
      Spec("seed: 9 batch_size: 8 model { synthetic { tensors {} tensors { shape: [3, 7] } } }"),
      0);
  EXPECT_THAT(model->tensors(), ElementsAre(IsTensor("t0", {}), IsTensor("t1", {3, 7})));
  EXPECT_EQ(model->data_size(), 8);
  Buffer weights(*model, 1), gradient(*model, 1);
  model->Initialize(0, weights.out());
  const auto loss = Compute(*model, {.step = 5, .number = 2}, weights, gradient);
  double squares = 0;
  for (size_t t = 0; t < 2; ++t) {
    for (size_t i = 0; i < model->tensors()[t].size(); ++i) {
      EXPECT_EQ(weights.in()[t][i], Noise(Draw(9, 0, t), i));
      EXPECT_EQ(gradient.in()[t][i], weights.in()[t][i] - Noise(Draw(9, 1, 5, 2, t), i));
      squares += std::pow(gradient.in()[t][i], 2);
    }
  }
  EXPECT_DOUBLE_EQ(loss.value(), squares / 2 / 22);
}

TEST(Synthetic, FixedGradientIsWrittenOnlyWhereItIsMissing) {
  const auto model = MakeSynthetic(
      Spec("seed: 9 model { synthetic { tensors { shape: 4 } gradient: GRADIENT_FIXED } }"), 0);
  Buffer weights(*model), first(*model), second(*model);
  uint64_t step = 0;
  const auto last_element = [&](uint32_t micro_batch, Buffer& buffer) {
    EXPECT_FALSE(Compute(*model, {++step, micro_batch}, weights, buffer).has_value());
    return buffer.values[3];
  };
  const auto expected = [](uint32_t micro_batch) { return Noise(Draw(9, 2, micro_batch, 0), 3); };

  EXPECT_EQ(last_element(0, first), expected(0));
  EXPECT_EQ(last_element(0, second), expected(0));
  first.values[3] = 42;  // Survives only if the buffer is left alone.
  EXPECT_EQ(last_element(0, first), 42);
  EXPECT_EQ(last_element(1, first), expected(1));
  model->Initialize(0, first.out());
  EXPECT_EQ(last_element(1, first), expected(1));
}

TEST(Synthetic, ASlowTrainerWaitsLonger) {
  const auto model = MakeSynthetic(
      Spec("model { synthetic { tensors {} compute_milliseconds: 2 slow_trainers: 3 } }"), 3);
  Buffer weights(*model), gradient(*model);
  const auto start = std::chrono::steady_clock::now();
  Compute(*model, {}, weights, gradient);
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::microseconds(19999));
}

TEST(Synthetic, OffersBucketsFromTheLastOverTheSecondHalfOfItsWait) {
  constexpr size_t kBucket = 1 << 20;
  const auto model = MakeSynthetic(Spec(R"(model { synthetic { gradient: GRADIENT_FIXED
      tensors { shape: 1500000 } tensors { shape: 700000 } compute_milliseconds: 100 } })"),
                                   0);
  Buffer weights(*model), gradient(*model);
  std::vector<std::tuple<size_t, size_t, double>> offers;
  const auto start = std::chrono::steady_clock::now();
  const auto offer = [&](std::span<const float> part) {
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    offers.emplace_back(part.data() - gradient.values.data(), part.size(), time.count());
    EXPECT_FALSE(std::isnan(part.front() + part.back()));
    return absl::OkStatus();
  };
  Compute(*model, {.offer = offer}, weights, gradient);
  EXPECT_THAT(offers, ElementsAre(FieldsAre(2 * kBucket, 2200000 - 2 * kBucket, testing::Gt(52)),
                                  FieldsAre(kBucket, kBucket, testing::Gt(76)),
                                  FieldsAre(0, kBucket, testing::Gt(99.9))));
}

TEST(SyntheticTables, GradientIsEachRowThatWasReadMinusATarget) {
  const auto model = MakeSynthetic(Spec(R"(seed: 9 model { synthetic { tensors { shape: 2 }
      tables { rows: 5 width: 4096 ids: 20 }
      tables { rows: 7 width: 3 ids: 9 keyed: true admit_after: 2 evict_after: 6 }
      tables { rows: 1 width: 1 ids: 0 } } })"),
                                   0);
  using enum ModelTensor::Kind;
  EXPECT_THAT(model->tensors(),
              ElementsAre(IsTensor("t0", {2}), IsTensor("table0", {5, 4096}, kTable),
                          FieldsAre("table1", ElementsAre(0, 3), kKeyedTable, 1, 2, 6),
                          IsTensor("table2", {1, 1}, kTable)));
  Buffer weights(*model), gradient(*model);
  model->Initialize(0, weights.out());
  EXPECT_EQ(weights.in()[1][20479], Noise(Draw(9, 0, 1), 20479));

  FakeRows rows;
  const auto loss = model->Compute({.step = 5, .number = 2}, weights.in(), gradient.out(), rows);
  std::map<FakeRows::Place, double> expected;
  double squares = std::pow(gradient.values[0], 2) + std::pow(gradient.values[1], 2);
  const auto add = [&](size_t tensor, size_t i, int64_t id, size_t width) {
    for (size_t column = 0; column < width; ++column) {
      const float value =
          FakeRows::Value(tensor, id, column) - Noise(Draw(9, 1, 5, 2, tensor), i * width + column);
      expected[{tensor, id, column}] += value;
      squares += std::pow(value, 2);
    }
  };
  for (size_t i = 0; i < 20; ++i) add(1, i, Draw(9, 3, 5, 2, 1, i) % 5, 4096);
  for (size_t i = 0; i < 9; ++i) add(2, i, Scramble(Draw(9, 3, 5, 2, 2, i) % 7), 3);
  EXPECT_TRUE(rows.gradient == expected);
  EXPECT_DOUBLE_EQ(loss.value().value(), squares / 2 / (2 + 20 * 4096 + 9 * 3));
  EXPECT_EQ(rows.prefetches, 1);
}

// Those of two micro-batches of two steps.
std::vector<int64_t> DrawnIds(const std::string& table) {
  const auto model = MakeSynthetic(Spec("model { synthetic { tables {" + table + "} } }"), 0);
  Buffer weights(*model), gradient(*model);
  FakeRows rows;
  for (const uint32_t i : {0, 1, 2, 3}) {
    EXPECT_TRUE(model->Compute({1 + i / 2, i % 2}, weights.in(), gradient.out(), rows).ok());
  }
  return rows.read[0];
}

TEST(SyntheticTables, ZipfIdsGetRarerWithTheirRank) {
  const auto ids = DrawnIds("rows: 15 width: 1 ids: 5000 distribution: DISTRIBUTION_ZIPF");
  for (const int id : {0, 1, 4, 14}) {
    const double expected = 20000 * std::log((id + 2.0) / (id + 1)) / std::log(16);
    EXPECT_NEAR(std::ranges::count(ids, id), expected, 4 * std::sqrt(expected)) << id;
  }
  EXPECT_EQ(std::ranges::max(ids), 14);
}

TEST(SyntheticTables, NewIdsNeverComeTwice) {
  const auto ids = DrawnIds("keyed: true width: 1 ids: 50 distribution: DISTRIBUTION_NEW");
  EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), 200);
}

}  // namespace
}  // namespace paceline
