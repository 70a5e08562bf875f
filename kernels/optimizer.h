// PyTorch's optimizers, with the sum of the gradients fused into the update.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "kernels/mean.h"

namespace paceline::kernels {

enum class Algorithm { kSgd, kAdam, kAdamW, kAdagrad, kRmsprop };

// Named and meant as in torch.optim. An algorithm ignores the fields that it does not have there.
struct Hyperparameters {
  Algorithm algorithm = Algorithm::kSgd;
  double lr = 0;
  double weight_decay = 0;
  double momentum = 0;
  double dampening = 0;
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  double alpha = 0;
  double lr_decay = 0;
  double initial_accumulator_value = 0;
  bool nesterov = false;
  bool amsgrad = false;
  bool centered = false;
  bool maximize = false;
};

// Applied to the mean before the optimizer sees it: first the scale, then the limit.
struct Clip {
  float scale = 1;
  float limit = std::numeric_limits<float>::infinity();
};

inline constexpr size_t kMaxStateArrays = 3;

// How many arrays of state the optimizer keeps beside the weights. They start as zeros.
size_t StateArrays(const Hyperparameters& hyperparameters);

struct Parameters {
  float* weights = nullptr;
  std::array<float*, kMaxStateArrays> state = {};  // The first StateArrays() are used.
  size_t count = 0;
};

// Makes the `update`-th update of these parameters, counted from 1, in place.
void Update(const Hyperparameters& hyperparameters, int64_t update, const Mean& gradient, Clip clip,
            const Parameters& parameters);

// Makes a table's `update`-th update, as PyTorch does for a sparse gradient: by SGD without
// momentum, Adagrad, or SparseAdam. Each of `rows` is `width` weights and then as many floats of
// each array of state, or null to leave its gradient out. Adagrad's sum starts as the caller set
// it.
void UpdateRows(const Hyperparameters& hyperparameters, int64_t update, const float* gradients,
                Clip clip, std::span<float* const> rows, size_t width);

// Leaves the clipped gradient in `out`, for an optimizer that is not one of these.
void StoreClipped(const float* gradient, Clip clip, size_t count, float* out);

}  // namespace paceline::kernels
