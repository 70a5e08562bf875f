#include "kernels/mean.h"

#include <algorithm>
#include <array>

#include "kernels/float_mode.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/mean.cc"
#include "hwy/foreach_target.h"  // Must precede every other use of Highway.

#include "hwy/highway.h"
#include "kernels/mean-inl.h"

HWY_BEFORE_NAMESPACE();
namespace paceline::kernels::HWY_NAMESPACE {
namespace {

// Element i is squared into partial sum i % kLine at every vector width. As a double, the square of
// a float is exact, so fusing changes no bit, and no count of them overflows.
using PartialSums = std::array<double, kLine>;

void AddSquares(const ShortSum sum, size_t count, float* out, PartialSums& partial_sums) {
  using Doubles = hn::ScalableTag<double>;
  constexpr Doubles doubles;
  constexpr hn::Rebind<float, Doubles> floats;
  constexpr size_t kDoubles = hn::MaxLanes(doubles);

  alignas(64) PartialSums sums = partial_sums;  // A copy that can live in registers.
  size_t i = 0;
  for (; i + kLine <= count; i += kLine) {
    sum.Prefetch(i);
    alignas(64) float line[kLine];
#pragma GCC unroll 4
    for (size_t lane = 0; lane < kLine; lane += kWidth) {
      const auto elements = sum.Load(Wide(), i + lane);
      hn::Store(elements, Wide(), line + lane);
      if (out != nullptr) hn::StoreU(elements, Wide(), out + i + lane);
    }
#pragma GCC unroll 4
    for (size_t lane = 0; lane < kLine; lane += kDoubles) {
      const auto x = hn::PromoteTo(doubles, hn::Load(floats, line + lane));
      hn::Store(hn::MulAdd(x, x, hn::Load(doubles, &sums[lane])), doubles, &sums[lane]);
    }
  }
  partial_sums = sums;
  for (; i < count; ++i) {
    const float x = hn::GetLane(sum.Load(Single(), i));
    if (out != nullptr) out[i] = x;
    partial_sums[i % kLine] += double{x} * x;
  }
}

double MeanAndSquares(const Mean& mean, size_t count, float* out) {
  PartialSums sums = {};
  ForEachPiece(mean, count, [&](const ShortSum& sum, size_t offset, size_t length) HWY_ATTR {
    AddSquares(sum, length, out == nullptr ? nullptr : out + offset, sums);
  });
  for (size_t half = kLine / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  return sums[0];
}

HWY_FLATTEN void RowMeansAndSquares(const Mean& all, std::span<const uint32_t> starts, size_t width,
                                    float* out, double* squares) {
  for (size_t row = 0; row + 1 < starts.size(); ++row) {
    const size_t end = starts[row + 1];
    if (const size_t ahead = end + kRowsAhead; ahead < all.terms.size()) {
      PrefetchRow(all.terms[ahead].gradient, width);
    }
    const Mean mean{all.terms.subspan(starts[row], end - starts[row]), all.total_weight};
    squares[row] = HWY_NAMESPACE::MeanAndSquares(mean, width, out + row * width);
  }
}

}  // namespace
}  // namespace paceline::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace paceline::kernels {

HWY_EXPORT(MeanAndSquares);
HWY_EXPORT(RowMeansAndSquares);

double MeanAndSquares(const Mean& mean, size_t count, float* out) {
  const ScopedFloatMode mode;
  return HWY_DYNAMIC_DISPATCH(MeanAndSquares)(mean, count, out);
}

void RowMeansAndSquares(const Mean& all, std::span<const uint32_t> starts, size_t width, float* out,
                        double* squares) {
  const ScopedFloatMode mode;
  HWY_DYNAMIC_DISPATCH(RowMeansAndSquares)(all, starts, width, out, squares);
}

}  // namespace paceline::kernels
#endif
