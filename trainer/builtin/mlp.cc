#include "trainer/builtin/mlp.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/base/status_macros.h"
#include "trainer/builtin/layers.h"

namespace paceline {
namespace {

// Smaller probabilities count as zero. They would reach the matrix products as slow denormals.
constexpr double kNegligibleProbability = 1e-20;

// Returns the loss of one sample, and replaces its logits with `scale` times the loss's gradient.
double CrossEntropy(std::span<float> logits, size_t label, double scale) {
  const double largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  const double log_sum = largest + std::log(sum);
  const double loss = log_sum - logits[label];
  for (size_t i = 0; i < logits.size(); ++i) {
    double probability = std::exp(logits[i] - log_sum);
    if (probability < kNegligibleProbability) probability = 0;
    logits[i] = static_cast<float>((probability - (i == label ? 1 : 0)) * scale);
  }
  return loss;
}

class Mlp final : public Model {
 public:
  Mlp(const std::vector<size_t>& hidden, ImageDataset data, Blas blas)
      : data_(std::move(data)), layers_(data_.train.pixels(), hidden, data_.classes, blas) {}

  std::vector<ModelTensor> tensors() const override { return layers_.Tensors(""); }
  uint64_t data_size() const override { return data_.train.size(); }
  bool shuffled() const override { return true; }

  void Initialize(uint64_t seed, Output weights) override { layers_.Initialize(seed, weights); }

  absl::StatusOr<std::optional<double>> Compute(const MicroBatch& micro_batch, Input weights,
                                                Output gradient, TableRows& /*tables*/) override {
    const std::span<const uint64_t> samples = micro_batch.samples;
    const double scale = 1 / static_cast<double>(samples.size());
    double loss = 0;
    for (size_t first = 0; first < samples.size(); first += Layers::kMaxRows) {
      const auto rows = samples.subspan(first, std::min(Layers::kMaxRows, samples.size() - first));
      Load(data_.train, rows);
      if (first == 0) RETURN_IF_ERROR(micro_batch.loaded());
      const std::span<float> logits = layers_.Forward(weights);
      for (size_t row = 0; row < rows.size(); ++row) {
        loss += CrossEntropy(OfRow(logits, row), data_.train.label(rows[row]), scale);
      }
      const bool last = first + rows.size() == samples.size();
      RETURN_IF_ERROR(layers_.Backward(weights, gradient, /*accumulate=*/first > 0,
                                       last ? micro_batch.offer : nullptr));
    }
    return loss * scale;
  }

  absl::StatusOr<std::vector<Result>> Evaluate(Input weights, TableRows& /*tables*/) override {
    const LabelledImages& test = data_.test;
    std::vector<uint64_t> rows;
    double correct = 0;
    double loss = 0;
    for (size_t first = 0; first < test.size(); first += Layers::kMaxRows) {
      rows.resize(std::min(Layers::kMaxRows, test.size() - first));
      std::iota(rows.begin(), rows.end(), first);
      Load(test, rows);
      const std::span<float> all_logits = layers_.Forward(weights);
      for (size_t row = 0; row < rows.size(); ++row) {
        const std::span<float> logits = OfRow(all_logits, row);
        const uint8_t label = test.label(rows[row]);
        if (std::ranges::max_element(logits) - logits.begin() == label) ++correct;
        loss += CrossEntropy(logits, label, 1);
      }
    }
    const auto size = static_cast<double>(test.size());
    return std::vector<Result>{{"testAccuracy", correct / size}, {"testLoss", loss / size}};
  }

 private:
  std::span<float> OfRow(std::span<float> logits, size_t row) const {
    return logits.subspan(row * data_.classes, data_.classes);
  }

  void Load(const LabelledImages& set, std::span<const uint64_t> samples) {
    const std::span<float> inputs = layers_.Inputs(samples.size());
    for (size_t row = 0; row < samples.size(); ++row) {
      std::ranges::transform(set.image(samples[row]), &inputs[row * set.pixels()],
                             [](uint8_t pixel) { return static_cast<float>(pixel) / 255; });
    }
  }

  ImageDataset data_;
  Layers layers_;
};

}  // namespace

std::unique_ptr<Model> MakeMlp(const std::vector<size_t>& hidden, ImageDataset data, Blas blas) {
  return std::make_unique<Mlp>(hidden, std::move(data), blas);
}

}  // namespace paceline
