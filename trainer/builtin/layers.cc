#include "trainer/builtin/layers.h"

#include <algorithm>
#include <cmath>

#include "core/base/random.h"
#include "core/base/status_macros.h"

namespace paceline {
namespace {

// Fewer floats are not worth a message, and wait for the layer before them.
constexpr size_t kMinOfferFloats = size_t{1} << 14;

constexpr size_t WeightOf(size_t layer) { return 2 * layer; }
constexpr size_t BiasOf(size_t layer) { return 2 * layer + 1; }

}  // namespace

Layers::Layers(size_t inputs, const std::vector<size_t>& hidden, size_t outputs, Blas blas)
    : blas_(blas), widths_(hidden), activations_(hidden.size() + 2) {
  widths_.insert(widths_.begin(), inputs);
  widths_.push_back(outputs);
}

std::vector<ModelTensor> Layers::Tensors(const std::string& prefix) const {
  std::vector<ModelTensor> tensors;
  for (size_t layer = 0; layer < layers(); ++layer) {
    const std::string module = prefix + std::to_string(2 * layer);  // The odd ones are the ReLUs.
    tensors.push_back({module + ".weight", {widths_[layer + 1], widths_[layer]}});
    tensors.push_back({module + ".bias", {widths_[layer + 1]}});
  }
  return tensors;
}

void Layers::Initialize(uint64_t seed, Model::Output weights) const {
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

std::span<float> Layers::Inputs(size_t rows) {
  rows_ = rows;
  for (size_t i = 0; i < widths_.size(); ++i) activations_[i].resize(rows * widths_[i]);
  return activations_.front();
}

std::span<float> Layers::Forward(Model::Input weights) {
  for (size_t layer = 0; layer < layers(); ++layer) {
    const size_t width = widths_[layer + 1];
    std::vector<float>& out = activations_[layer + 1];
    for (size_t row = 0; row < rows_; ++row) {
      std::copy_n(weights[BiasOf(layer)], width, &out[row * width]);
    }
    blas_.Multiply(rows_, widths_[layer], width, {activations_[layer].data()},
                   {weights[WeightOf(layer)], /*transposed=*/true}, out.data(),
                   /*accumulate=*/true);
    if (layer + 1 == layers()) break;
    for (float& value : out) value = std::max(value, 0.0F);  // Keeps a NaN, as PyTorch does.
  }
  return activations_.back();
}

absl::Status Layers::Backward(Model::Input weights, Model::Output gradient, bool accumulate,
                              const Model::Offer& offer) {
  const float* offered = gradient[BiasOf(layers() - 1)] + widths_.back();
  for (size_t layer = layers(); layer-- > 0;) {
    const size_t width = widths_[layer + 1];
    const float* const delta = activations_[layer + 1].data();
    std::vector<float>& in = activations_[layer];

    blas_.Multiply(width, rows_, widths_[layer], {delta, /*transposed=*/true}, {in.data()},
                   gradient[WeightOf(layer)], accumulate);
    float* const bias = gradient[BiasOf(layer)];
    if (!accumulate) std::fill_n(bias, width, 0);
    for (size_t row = 0; row < rows_; ++row) {
      for (size_t i = 0; i < width; ++i) bias[i] += delta[row * width + i];
    }
    const std::span<const float> finished(gradient[WeightOf(layer)], offered);
    if (offer && finished.size() >= kMinOfferFloats) {
      RETURN_IF_ERROR(offer(finished));
      offered = finished.data();
    }
    if (layer == 0) break;

    PassBack(layer, weights);
    std::ranges::transform(in, passed_, in.begin(), [](float activation, float passed) {
      return activation > 0 ? passed : 0;
    });
  }
  return absl::OkStatus();
}

std::span<const float> Layers::GradientOfInputs(Model::Input weights) {
  PassBack(0, weights);
  return passed_;
}

void Layers::PassBack(size_t layer, Model::Input weights) {
  passed_.resize(activations_[layer].size());
  blas_.Multiply(rows_, widths_[layer + 1], widths_[layer], {activations_[layer + 1].data()},
                 {weights[WeightOf(layer)]}, passed_.data(), /*accumulate=*/false);
}

}  // namespace paceline
