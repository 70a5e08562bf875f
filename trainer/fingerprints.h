// Makes the fingerprint of a micro-batch's result, wherever its parts lie.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/model/fingerprint.h"
#include "trainer/gpu/gpu.h"
#include "trainer/paceline.h"
#include "trainer/tables.h"

namespace paceline::trainer {

class Fingerprints {
 public:
  void Declare(const paceline_declaration& declaration, std::span<const uint64_t> offsets);

  // The message that adds it to the outcome's. `gpu` is null unless the trainer has one, which must
  // have finished the gradient and not yet folded it. `age` is as in pb::Fingerprint.
  std::string Encode(const paceline_outcome& outcome, const float* output, const Tables& tables,
                     Gpu* gpu, uint64_t age) const;

 private:
  struct Tensor {
    uint32_t kind = 0;
    uint64_t offset = 0;
    uint64_t bytes = 0;
    bool resident = false;
  };

  void AddHosted(const paceline_outcome& outcome, const float* output,
                 Fingerprinter& fingerprinter) const;

  std::vector<Tensor> tensors_;
};

}  // namespace paceline::trainer
