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

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

namespace paceline::kernels {

struct Term {
  uint32_t micro_batch = 0;
  float weight = 1;
  const float* gradient = nullptr;
};

// Of two or more terms, how many are left of their tree's root. The root parts them at the highest
// bit in which their numbers differ.
inline size_t LeftOfRoot(std::span<const Term> terms) {
  const uint32_t bit = std::bit_floor(terms.front().micro_batch ^ terms.back().micro_batch);
  const auto is_left = [bit](const Term& term) { return (term.micro_batch & bit) == 0; };
  return std::partition_point(terms.begin(), terms.end(), is_left) - terms.begin();
}

// A mean that is not computed until a kernel reads it.
struct Mean {
  std::span<const Term> terms;  // At least one, by ascending micro-batch.
  double total_weight = 1;
};

// Returns the sum of the squares of the mean's first `count` elements, which is finite exactly if
// they all are. Stores them in `out` unless it is null. Meant for a block or less at a time: unlike
// the elements, this sum depends on where the caller cuts.
double MeanAndSquares(const Mean& mean, size_t count, float* out);

// The same for many short rows. Row i has the terms from `starts[i]` up to `starts[i + 1]`, and
// leaves its mean in the i-th `width` floats of `out`, and its sum in `squares[i]`.
void RowMeansAndSquares(const Mean& all, std::span<const uint32_t> starts, size_t width, float* out,
                        double* squares);

}  // namespace paceline::kernels
