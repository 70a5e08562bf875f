#include "trainer/builtin/recommender.h"

#include <cmath>
#include <random>

#include "trainer/builtin/test_support.h"

namespace paceline {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

// Ids repeat, and the second numeric column never changes.
CsvSamples RandomRatings(size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  CsvSamples samples = {.ids = {{}, {}}, .numbers = {{}, {}}};
  while (samples.size() < count) {
    samples.ids[0].push_back(static_cast<int64_t>(random() % 4) - 2);
    samples.ids[1].push_back(static_cast<int64_t>(random() % 3) << 60);
    samples.numbers[0].push_back(1990 + random() % 30);
    samples.numbers[1].push_back(7);
    samples.targets.push_back(1 + random() % 5);
  }
  return samples;
}

class RecommenderTest : public testing::Test {
 protected:
  // The layers' tensors are 0 to 3, the tables 4 and 5, and the constants 6 and 7.
  static std::unique_ptr<Model> Make(RecommenderData data) {
    const pb::JobSpec spec = Spec(R"(model { recommender { numeric: ["year", "same"] hidden: 4
        embeddings { width: 2 } embeddings { width: 3 deviation: 2 admit_after: 3 evict_after: 4 } } })");
    return MakeRecommender(spec.model().recommender(), std::move(data), Blas::Load(1).value());
  }

  RecommenderTest() {
    model_->Initialize(3, weights_.out());
    dense_.assign(weights_.values.begin(), weights_.values.end());
  }

  // The model as plain loops over doubles, at `dense_`, and with `moved_` added to the rows.
  double ReferenceLoss(const CsvSamples& set, const std::vector<uint64_t>& samples) {
    const auto tensor = [&](size_t t) { return &dense_[weights_.offsets[t]]; };
    double loss = 0;
    for (const uint64_t sample : samples) {
      std::vector<double> x;
      for (const size_t c : {0, 1}) {
        for (size_t i = 0; i < 2 + c; ++i) {
          const int64_t id = set.ids[c][sample];
          x.push_back(FakeRows::Value(4 + c, id, i) + moved_[{4 + c, id, i}]);
        }
      }
      for (const size_t c : {0, 1})
        x.push_back((set.numbers[c][sample] - tensor(6)[c]) / tensor(7)[c]);
      double error = *tensor(3) - set.targets[sample];
      for (size_t unit = 0; unit < 4; ++unit) {
        const double sum =
            std::inner_product(x.begin(), x.end(), tensor(0) + 7 * unit, tensor(1)[unit]);
        error += tensor(2)[unit] * std::max(sum, 0.0);
      }
      loss += error * error / samples.size();
    }
    return loss;
  }

  const CsvSamples train_ = RandomRatings(600, 1);
  const CsvSamples test_ = RandomRatings(66000, 2);
  const std::unique_ptr<Model> model_ = Make({train_, test_});
  Buffer weights_{*model_, 1};
  std::vector<double> dense_;
  std::map<FakeRows::Place, double> moved_;
};

TEST_F(RecommenderTest, NamesItsTensorsAsTheSameModuleDoes) {
  using enum ModelTensor::Kind;
  EXPECT_THAT(
      model_->tensors(),
      ElementsAre(IsTensor("mlp.0.weight", {4, 7}), IsTensor("mlp.0.bias", {4}),
                  IsTensor("mlp.2.weight", {1, 4}), IsTensor("mlp.2.bias", {1}),
                  FieldsAre("embeddings.0.weight", ElementsAre(0, 2), kKeyedTable, 0.01F, 1, 0),
                  FieldsAre("embeddings.1.weight", ElementsAre(0, 3), kKeyedTable, 2, 3, 4),
                  IsTensor("mean", {2}, kConstant), IsTensor("std", {2}, kConstant)));
}

TEST_F(RecommenderTest, StartsFromTheTrainingSetsMeansAndDeviations) {
  const CsvSamples train = {{{0, 0}, {0, 0}}, {{1990, 1996}, {7, 7}}, {1, 4}};
  Make({train, test_})->Initialize(1, weights_.out());
  EXPECT_EQ(*weights_.in()[3], 2.5);
  EXPECT_THAT(std::vector(weights_.in()[6], weights_.in()[6] + 2), ElementsAre(1993, 7));
  EXPECT_THAT(std::vector(weights_.in()[7], weights_.in()[7] + 2), ElementsAre(3, 1));
}

TEST_F(RecommenderTest, GradientMatchesFiniteDifferences) {
  for (const size_t count : {7, 530, 1}) {
    const std::vector<uint64_t> samples = Samples(count);
    Buffer gradient(*model_, 1);
    FakeRows rows;
    const auto loss = model_->Compute({1, 0, samples}, weights_.in(), gradient.out(), rows);
    const double expected = ReferenceLoss(train_, samples);
    EXPECT_NEAR(loss.value().value(), expected, 1e-5);
    EXPECT_EQ(rows.prefetches, 1);

    const auto slope = [&](double& value) {
      const double before = std::exchange(value, value + 1e-7);
      const double moved = ReferenceLoss(train_, samples);
      value = before;
      return (moved - expected) / 1e-7;
    };
    for (size_t t = 0; t < 4; ++t) {
      for (size_t i = 0; i < model_->tensors()[t].size(); ++i) {
        ASSERT_NEAR(gradient.in()[t][i], slope(dense_[weights_.offsets[t] + i]), 1e-5)
            << count << " samples, tensor " << t << ", element " << i;
      }
    }
    for (auto& [place, value] : moved_) {
      ASSERT_NEAR(rows.gradient[place], slope(value), 1e-5) << testing::PrintToString(place);
    }
    EXPECT_EQ(rows.gradient.size(), moved_.size());
  }
}

TEST_F(RecommenderTest, ScoresTheWholeTestSetIfThereIsOne) {
  FakeRows rows;
  const double expected = std::sqrt(ReferenceLoss(test_, Samples(test_.size())));
  EXPECT_THAT(model_->Evaluate(weights_.in(), rows).value(),
              ElementsAre(FieldsAre("testRmse", testing::DoubleNear(expected, 1e-6))));
  EXPECT_THAT(rows.gradient, testing::IsEmpty());
  EXPECT_THAT(Make({train_})->Evaluate(weights_.in(), rows).value(), testing::IsEmpty());
}

TEST_F(RecommenderTest, FailsIfItsRowsCannotBeRead) {
  FakeRows rows;
  rows.gathered = absl::UnavailableError("gone");
  Buffer gradient(*model_, 1);
  EXPECT_EQ(model_->Compute({1, 0, Samples(3)}, weights_.in(), gradient.out(), rows).status(),
            rows.gathered);
  EXPECT_EQ(model_->Evaluate(weights_.in(), rows).status(), rows.gathered);
}

}  // namespace
}  // namespace paceline
