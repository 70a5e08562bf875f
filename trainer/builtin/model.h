// What the built-in trainer needs of a model. A model knows nothing of workers or optimizers, and
// its results are a function of its arguments. One thread at a time may use it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace paceline {

// A row-major tensor of floats.
struct ModelTensor {
  std::string name;
  std::vector<uint64_t> shape;

  uint64_t size() const {
    uint64_t size = 1;
    for (const uint64_t dimension : shape) size *= dimension;
    return size;
  }
};

// A buffer that holds each of a model's tensors, at any alignment.
template <typename Float>
struct TensorBuffer {
  Float* base;
  std::span<const uint64_t> offsets;

  Float* operator[](size_t tensor) const { return base + offsets[tensor]; }
};

class Model {
 public:
  using Input = TensorBuffer<const float>;
  using Output = TensorBuffer<float>;

  struct MicroBatch {
    uint64_t step = 0;
    uint32_t number = 0;
    std::span<const uint64_t> samples;  // Each below data_size().
  };

  struct Result {
    std::string name;
    double value = 0;
  };

  virtual ~Model() = default;

  virtual std::vector<ModelTensor> tensors() const = 0;
  virtual uint64_t data_size() const = 0;
  virtual bool shuffled() const = 0;

  virtual void Initialize(uint64_t seed, Output weights) = 0;

  // Writes the gradient of the mean loss, and returns that loss if the model has one. Nobody else
  // may write to a buffer that has been an output.
  virtual std::optional<double> Compute(const MicroBatch& micro_batch, Input weights,
                                        Output gradient) = 0;

  // What the chief reports about the final weights.
  virtual std::vector<Result> Evaluate(Input weights) = 0;
};

}  // namespace paceline
