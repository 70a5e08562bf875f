#include "trainer/builtin/mlp.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <utility>

#include "core/random.h"

namespace paceline {
namespace {

// Samples pass through the network this many at a time, which bounds the activations' memory.
constexpr size_t kMaxRows = 512;

// Smaller probabilities count as zero. They would reach the matrix products as slow denormals.
constexpr double kNegligibleProbability = 1e-20;

constexpr size_t WeightOf(size_t layer) { return 2 * layer; }
constexpr size_t BiasOf(size_t layer) { return 2 * layer + 1; }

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
      : data_(std::move(data)), blas_(blas), widths_(hidden), activations_(hidden.size() + 2) {
    widths_.insert(widths_.begin(), data_.train.pixels());
    widths_.push_back(data_.classes);
  }

  std::vector<ModelTensor> tensors() const override {
    std::vector<ModelTensor> tensors;
    for (size_t layer = 0; layer < layers(); ++layer) {
      const std::string module = std::to_string(2 * layer);  // The odd modules are the ReLUs.
      tensors.push_back({module + ".weight", {widths_[layer + 1], widths_[layer]}});
      tensors.push_back({module + ".bias", {widths_[layer + 1]}});
    }
    return tensors;
  }

  uint64_t data_size() const override { return data_.train.size(); }
  bool shuffled() const override { return true; }

  void Initialize(uint64_t seed, Output weights) override {
    for (size_t layer = 0; layer < layers(); ++layer) {
      const float bound = 1 / std::sqrt(static_cast<float>(widths_[layer]));
      const auto fill = [&](size_t tensor, size_t count) {
        for (size_t i = 0; i < count; ++i) {
          weights[tensor][i] = (2 * UnitFloat(Draw(seed, tensor, i)) - 1) * bound;
        }
      };
      fill(WeightOf(layer), widths_[layer + 1] * widths_[layer]);
      fill(BiasOf(layer), widths_[layer + 1]);
    }
  }

  std::optional<double> Compute(const MicroBatch& micro_batch, Input weights,
                                Output gradient) override {
    const std::span<const uint64_t> samples = micro_batch.samples;
    const double scale = 1 / static_cast<double>(samples.size());
    double loss = 0;
    for (size_t first = 0; first < samples.size(); first += kMaxRows) {
      const auto rows = samples.subspan(first, std::min(kMaxRows, samples.size() - first));
      Forward(data_.train, rows, weights);
      for (size_t row = 0; row < rows.size(); ++row) {
        loss += CrossEntropy(Logits(row), data_.train.label(rows[row]), scale);
      }
      Backward(rows.size(), weights, gradient, /*accumulate=*/first > 0);
    }
    return loss * scale;
  }

  std::vector<Result> Evaluate(Input weights) override {
    const LabelledImages& test = data_.test;
    std::vector<uint64_t> rows;
    double correct = 0;
    double loss = 0;
    for (size_t first = 0; first < test.size(); first += kMaxRows) {
      rows.resize(std::min(kMaxRows, test.size() - first));
      std::iota(rows.begin(), rows.end(), first);
      Forward(test, rows, weights);
      for (size_t row = 0; row < rows.size(); ++row) {
        const std::span<float> logits = Logits(row);
        const uint8_t label = test.label(rows[row]);
        if (std::ranges::max_element(logits) - logits.begin() == label) ++correct;
        loss += CrossEntropy(logits, label, 1);
      }
    }
    const auto size = static_cast<double>(test.size());
    return {{"testAccuracy", correct / size}, {"testLoss", loss / size}};
  }

 private:
  size_t layers() const { return widths_.size() - 1; }

  std::span<float> Logits(size_t row) {
    return std::span(activations_.back()).subspan(row * data_.classes, data_.classes);
  }

  void Forward(const LabelledImages& set, std::span<const uint64_t> samples, Input weights) {
    const size_t rows = samples.size();
    for (size_t i = 0; i < widths_.size(); ++i) activations_[i].resize(rows * widths_[i]);
    for (size_t row = 0; row < rows; ++row) {
      std::ranges::transform(set.image(samples[row]), &activations_[0][row * widths_[0]],
                             [](uint8_t pixel) { return static_cast<float>(pixel) / 255; });
    }
    for (size_t layer = 0; layer < layers(); ++layer) {
      const size_t width = widths_[layer + 1];
      std::vector<float>& out = activations_[layer + 1];
      for (size_t row = 0; row < rows; ++row) {
        std::copy_n(weights[BiasOf(layer)], width, &out[row * width]);
      }
      blas_.Multiply(rows, widths_[layer], width, {activations_[layer].data()},
                     {weights[WeightOf(layer)], /*transposed=*/true}, out.data(),
                     /*accumulate=*/true);
      if (layer + 1 == layers()) break;
      for (float& value : out) value = std::max(value, 0.0F);  // Keeps a NaN, as PyTorch does.
    }
  }

  // Starts from the loss's gradient in place of the logits, and likewise replaces each layer's
  // activations with their gradient once it has used them.
  void Backward(size_t rows, Input weights, Output gradient, bool accumulate) {
    for (size_t layer = layers(); layer-- > 0;) {
      const size_t width = widths_[layer + 1];
      const float* const delta = activations_[layer + 1].data();
      std::vector<float>& in = activations_[layer];

      blas_.Multiply(width, rows, widths_[layer], {delta, /*transposed=*/true}, {in.data()},
                     gradient[WeightOf(layer)], accumulate);
      float* const bias = gradient[BiasOf(layer)];
      if (!accumulate) std::fill_n(bias, width, 0);
      for (size_t row = 0; row < rows; ++row) {
        for (size_t i = 0; i < width; ++i) bias[i] += delta[row * width + i];
      }
      if (layer == 0) break;

      scratch_.resize(in.size());
      blas_.Multiply(rows, width, widths_[layer], {delta}, {weights[WeightOf(layer)]},
                     scratch_.data(), /*accumulate=*/false);
      std::ranges::transform(in, scratch_, in.begin(), [](float activation, float passed) {
        return activation > 0 ? passed : 0;
      });
    }
  }

  ImageDataset data_;
  Blas blas_;
  std::vector<size_t> widths_;                   // Of the image, each hidden layer and the logits.
  std::vector<std::vector<float>> activations_;  // For each width, a row for each sample.
  std::vector<float> scratch_;
};

}  // namespace

std::unique_ptr<Model> MakeMlp(const std::vector<size_t>& hidden, ImageDataset data, Blas blas) {
  return std::make_unique<Mlp>(hidden, std::move(data), blas);
}

}  // namespace paceline
