// The arithmetic of the CPU kernels, whose processor flushes denormals, made of IEEE operations.
//
// CUDA can flush as well, but does not say what becomes of a product just below the least normal
// number, which one way of rounding lifts to it and another does not. x86 rounds as if exponents
// had no bound, and flushes what is then still too small. Spelling that out costs a few operations,
// which hide behind the wait for memory, and lets the host check it against the processor.
#pragma once

#include <cmath>

#include "kernels/gpu/portable.h"

namespace paceline::kernels::gpu {

// Adding -0 changes no other number.
PACELINE_PORTABLE float Flush(float x) { return FlushedSum(x, -0.0F); }

// Neither operand may be denormal. Near the border, twice the product is rounded as a normal
// number. A product with zero keeps the sign.
PACELINE_PORTABLE float FlushedProduct(float a, float b) {
  const bool is_tiny = fabsf(Times(Plus(a, a), b)) < 2 * kLeastNormal;
  return Times(Times(a, b), is_tiny ? 0.0F : 1.0F);
}

}  // namespace paceline::kernels::gpu
