// Reads a Mean vector by vector, in the order that mean.h promises.
//
// Highway includes this once for each target, hence the toggling guard.
#if defined(PACELINE_KERNELS_MEAN_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PACELINE_KERNELS_MEAN_INL_H_
#undef PACELINE_KERNELS_MEAN_INL_H_
#else
#define PACELINE_KERNELS_MEAN_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "hwy/highway.h"
#include "kernels/mean.h"

HWY_BEFORE_NAMESPACE();
namespace paceline::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Wide = hn::ScalableTag<float>;
using Single = hn::CappedTag<float, 1>;

// Loops advance by a cache line, whatever the width of a vector.
inline constexpr size_t kLine = 16;
inline constexpr size_t kWidth = hn::MaxLanes(Wide());

// Sums of many terms pass through tiles of this many floats, which stay in the first-level cache.
inline constexpr size_t kTile = 1024;

// The processor's own prefetcher stops at every page's end, and starts again only after misses.
HWY_INLINE void PrefetchAhead(const float* position) {
  constexpr uintptr_t kDistanceBytes = 1024;
  // As an integer, because the address may lie past the array: usually in the caller's next block.
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(position) + kDistanceBytes;
  __builtin_prefetch(reinterpret_cast<void*>(ahead));  // NOLINT(performance-no-int-to-ptr)
}

// Rows lie anywhere, so a loop over them asks for the one this many turns ahead.
inline constexpr size_t kRowsAhead = 10;

HWY_INLINE void PrefetchRow(const float* row, size_t floats) {
  constexpr size_t kMostFloats = 16 * kLine;
  for (size_t i = 0; i < std::min(floats, kMostFloats); i += kLine) {
    __builtin_prefetch(row + i, /*rw=*/0, /*locality=*/2);
  }
}

// A scaled sum of so few terms that it is computed in registers. Addition commutes, so each tree of
// up to four terms is either a chain ((a + b) + c) + d or the balanced (a + b) + (c + d). The
// branches on the shape are always predicted, and far cheaper than the memory that they guard.
class ShortSum {
 public:
  static constexpr size_t kMaxTerms = 4;

  // Element 0 of the sum is element `offset` of the terms.
  ShortSum(std::span<const Term> terms, size_t offset, float scale) : scale_(scale) {
    // Peel the chain from its end: the term that is added last hangs from the root alone.
    for (size_ = terms.size(); terms.size() > 2;) {
      const size_t left = LeftOfRoot(terms);
      if (left == 1) {
        Place(terms.size() - 1, terms.front(), offset);
        terms = terms.subspan(1);
      } else if (left == terms.size() - 1) {
        Place(left, terms.back(), offset);
        terms = terms.first(left);
      } else {
        balanced_ = true;
        break;
      }
    }
    for (size_t k = 0; k < terms.size(); ++k) Place(k, terms[k], offset);
  }

  template <class D>
  HWY_INLINE hn::Vec<D> Load(D d, size_t i) const {
    auto sum = Weighted(d, 0, i);
    if (size_ > 1) sum = sum + Weighted(d, 1, i);
    if (balanced_) {
      sum = sum + (Weighted(d, 2, i) + Weighted(d, 3, i));
    } else if (size_ > 2) {
      sum = sum + Weighted(d, 2, i);
      if (size_ > 3) sum = sum + Weighted(d, 3, i);
    }
    return sum * hn::Set(d, scale_);
  }

  HWY_INLINE void Prefetch(size_t i) const {
    PrefetchAhead(gradients_[0] + i);
    if (size_ > 1) PrefetchAhead(gradients_[1] + i);
    if (size_ > 2) PrefetchAhead(gradients_[2] + i);
    if (size_ > 3) PrefetchAhead(gradients_[3] + i);
  }

 private:
  void Place(size_t k, const Term& term, size_t offset) {
    gradients_[k] = term.gradient + offset;
    weights_[k] = term.weight;
  }

  template <class D>
  HWY_INLINE hn::Vec<D> Weighted(D d, size_t k, size_t i) const {
    return hn::Set(d, weights_[k]) * hn::LoadU(d, gradients_[k] + i);
  }

  std::array<const float*, kMaxTerms> gradients_ = {};
  std::array<float, kMaxTerms> weights_ = {};
  float scale_;
  size_t size_;
  bool balanced_ = false;
};

// Calls kernel(d, i) to cover [0, count) with vectors, and kernel.Prefetch(i) once a cache line.
// The tail runs the same code on single lanes, so it cannot round differently.
template <class Kernel>
HWY_INLINE void ForEachVector(size_t count, const Kernel kernel) {
  size_t i = 0;
  for (; i + kLine <= count; i += kLine) {
    kernel.Prefetch(i);
    for (size_t lane = 0; lane < kLine; lane += kWidth) kernel(Wide(), i + lane);
  }
  for (; i < count; ++i) kernel(Single(), i);
}

struct StoreSum {
  ShortSum sum;
  float* out;

  HWY_INLINE void Prefetch(size_t i) const { sum.Prefetch(i); }
  template <class D>
  HWY_INLINE void operator()(D d, size_t i) const {
    hn::StoreU(sum.Load(d, i), d, out + i);
  }
};

// Sums `count` <= kTile elements of any number of terms, from `offset` on, into `tile`. Each level
// of the recursion uses up a bit of the micro-batch numbers, so there are at most 32.
inline void SumTile(std::span<const Term> terms, size_t offset, size_t count, float* tile) {
  if (terms.size() <= ShortSum::kMaxTerms) {
    ForEachVector(count, StoreSum{ShortSum(terms, offset, 1), tile});
    return;
  }
  const size_t left = LeftOfRoot(terms);
  alignas(64) float right[kTile];
  SumTile(terms.first(left), offset, count, tile);
  SumTile(terms.subspan(left), offset, count, right);
  const std::array<Term, 2> halves = {{{0, 1, tile}, {1, 1, right}}};
  SumTile(halves, 0, count, tile);
}

// Cuts the mean's first `count` elements into pieces that are short sums, and calls
// visit(sum, offset, length) for each in order. Offsets are multiples of kLine.
template <class Visit>
HWY_INLINE void ForEachPiece(const Mean& mean, size_t count, const Visit& visit) {
  const auto scale = static_cast<float>(1 / mean.total_weight);
  if (mean.terms.size() <= ShortSum::kMaxTerms) {
    visit(ShortSum(mean.terms, 0, scale), 0, count);
    return;
  }
  alignas(64) float tile[kTile];
  const Term summed = {0, 1, tile};
  for (size_t offset = 0; offset < count; offset += kTile) {
    const size_t length = std::min(kTile, count - offset);
    SumTile(mean.terms, offset, length, tile);
    visit(ShortSum({&summed, 1}, 0, scale), offset, length);
  }
}

}  // namespace paceline::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // PACELINE_KERNELS_MEAN_INL_H_
