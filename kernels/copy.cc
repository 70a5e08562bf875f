#include "kernels/copy.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cc"
#include "hwy/foreach_target.h"  // Must precede every other use of Highway.

#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "kernels/mean-inl.h"

HWY_BEFORE_NAMESPACE();
namespace paceline::kernels::HWY_NAMESPACE {
namespace {

// More floats than this will have left the cache before anybody reads them.
constexpr size_t kMaxCachedFloats = 1 << 21;
// Copying a row takes less time than updating it, so its memory is asked for more turns ahead.
constexpr size_t kCopiesAhead = 32;

bool StartsLine(const float* position) {
  return reinterpret_cast<uintptr_t>(position) % (kLine * sizeof(float)) == 0;
}

HWY_INLINE void StreamLine(const float* from, float* to) {
  for (size_t lane = 0; lane < kLine; lane += kWidth) {
    hn::Stream(hn::LoadU(Wide(), from + lane), Wide(), to + lane);
  }
}

struct CopyFloats {
  const float* from;
  float* to;

  HWY_INLINE void Prefetch(size_t /*i*/) const {}
  template <class D>
  HWY_INLINE void operator()(D d, size_t i) const {
    hn::StoreU(hn::LoadU(d, from + i), d, to + i);
  }
};

struct AddFloats {
  const float* term;
  float* sum;

  HWY_INLINE void Prefetch(size_t /*i*/) const {}
  template <class D>
  HWY_INLINE void operator()(D d, size_t i) const {
    hn::StoreU(hn::LoadU(d, sum + i) + hn::LoadU(d, term + i), d, sum + i);
  }
};

void Stream(const float* from, size_t count, float* to) {
  constexpr size_t kFloatsAhead = 1024;
  for (; count > 0 && !StartsLine(to); --count) *to++ = *from++;
  for (; count >= kLine; count -= kLine, from += kLine, to += kLine) {
    if (count > kFloatsAhead) PrefetchRow(from + kFloatsAhead, kLine);
    StreamLine(from, to);
  }
  std::copy_n(from, count, to);
  hwy::FlushStream();
}

void GatherRows(std::span<const float* const> rows, std::span<const uint32_t> numbers, size_t width,
                float* out) {
  const bool streams =
      numbers.size() * width > kMaxCachedFloats && width % kLine == 0 && StartsLine(out);
  for (size_t i = 0; i < numbers.size(); ++i, out += width) {
    if (i + kCopiesAhead < numbers.size()) PrefetchRow(rows[numbers[i + kCopiesAhead]], width);
    const float* row = rows[numbers[i]];
    if (streams) {
      for (size_t at = 0; at < width; at += kLine) StreamLine(row + at, out + at);
    } else {
      ForEachVector(width, CopyFloats{row, out});
    }
  }
  if (streams) hwy::FlushStream();
}

void SumRows(const float* rows, std::span<const uint32_t> numbers, size_t width, size_t begun,
             float* sums) {
  for (size_t i = 0; i < numbers.size(); ++i, rows += width) {
    if (i + kRowsAhead < numbers.size()) {
      PrefetchRow(rows + kRowsAhead * width, width);
      PrefetchRow(sums + numbers[i + kRowsAhead] * width, width);
    }
    float* sum = sums + numbers[i] * width;
    if (numbers[i] < begun) {
      ForEachVector(width, AddFloats{rows, sum});
    } else {
      ForEachVector(width, CopyFloats{rows, sum});
      ++begun;
    }
  }
}

}  // namespace
}  // namespace paceline::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace paceline::kernels {

HWY_EXPORT(Stream);
HWY_EXPORT(GatherRows);
HWY_EXPORT(SumRows);

void Stream(const float* from, size_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(Stream)(from, count, to);
}

void GatherRows(std::span<const float* const> rows, std::span<const uint32_t> numbers, size_t width,
                float* out) {
  HWY_DYNAMIC_DISPATCH(GatherRows)(rows, numbers, width, out);
}

void SumRows(const float* rows, std::span<const uint32_t> numbers, size_t width, size_t begun,
             float* sums) {
  HWY_DYNAMIC_DISPATCH(SumRows)(rows, numbers, width, begun, sums);
}

}  // namespace paceline::kernels
#endif
