// The weighted mean of micro-batches' gradients, in the one order that every shard uses.
//
// Each element is  tree(weight_i * gradient_i) * float(1 / total_weight),  where tree adds
// neighbouring micro-batch numbers pairwise: (0+1) + (2+3), and so on. A number without a term
// drops out of the tree; it is not a zero. No result depends on the vector width, on alignment, or
// on how a caller cuts an array into calls. Everything here may be called from any thread.
//
// Denormal inputs and results count as zero. The caller's floating-point mode is neither used nor
// changed. No kernel allocates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace paceline::kernels {

struct Term {
  uint32_t micro_batch = 0;
  float weight = 1;
  const float* gradient = nullptr;
};

// A mean that is not computed until a kernel reads it.
struct Mean {
  std::span<const Term> terms;  // At least one, by ascending micro-batch.
  double total_weight = 1;
};

// Returns the sum of the squares of the mean's first `count` elements, which is finite exactly if
// they all are. Stores them in `out` unless it is null. Meant for a block or less at a time: unlike
// the elements, this sum depends on where the caller cuts.
double Measure(const Mean& mean, size_t count, float* out);

}  // namespace paceline::kernels
