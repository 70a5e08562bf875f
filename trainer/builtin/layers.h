// torch.nn.Sequential(Linear, ReLU, ..., Linear), with PyTorch's tensor names, shapes and initial
// distribution. Its tensors are the first of a model's, and lie in a buffer in that order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "trainer/builtin/blas.h"
#include "trainer/builtin/model.h"

namespace paceline {

// A pass calls the last four functions in their order, as far as it needs them.
class Layers {
 public:
  // Samples pass through at most this many at a time, which bounds the activations' memory.
  static constexpr size_t kMaxRows = 512;

  Layers(size_t inputs, const std::vector<size_t>& hidden, size_t outputs, Blas blas);

  std::vector<ModelTensor> Tensors(const std::string& prefix) const;
  size_t tensor_count() const { return 2 * layers(); }
  void Initialize(uint64_t seed, Model::Output weights) const;

  // Room for a row of inputs for each sample.
  std::span<float> Inputs(size_t rows);
  // Returns the outputs, which the caller may replace with the loss's gradient.
  std::span<float> Forward(Model::Input weights);
  // Writes or adds to the tensors' gradients, and offers each large layer's if `offer` is set.
  absl::Status Backward(Model::Input weights, Model::Output gradient, bool accumulate,
                        const Model::Offer& offer);
  std::span<const float> GradientOfInputs(Model::Input weights);

 private:
  size_t layers() const { return widths_.size() - 1; }
  // Leaves the gradient of the layer's inputs in `passed_`.
  void PassBack(size_t layer, Model::Input weights);

  Blas blas_;
  std::vector<size_t> widths_;  // Of the inputs, each hidden layer and the outputs.
  size_t rows_ = 0;
  // For each width, a row for each sample. The backward pass replaces them with their gradient.
  std::vector<std::vector<float>> activations_;
  std::vector<float> passed_;
};

}  // namespace paceline
