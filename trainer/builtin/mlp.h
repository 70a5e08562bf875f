// The image classifier torch.nn.Sequential(Linear, ReLU, ..., Linear) under cross-entropy, with
// PyTorch's tensor names, shapes and initial distribution.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "trainer/builtin/blas.h"
#include "trainer/builtin/dataset.h"
#include "trainer/builtin/model.h"

namespace paceline {

// Its results are "testAccuracy", from 0 to 1, and "testLoss".
std::unique_ptr<Model> MakeMlp(const std::vector<size_t>& hidden, ImageDataset data, Blas blas);

}  // namespace paceline
