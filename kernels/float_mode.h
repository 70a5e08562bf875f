// The floating-point mode that every kernel computes in, whatever its caller's is.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace paceline::kernels {

// While one lives, its thread rounds to nearest, never traps, and takes denormals as zero. Moments
// decay to denormals under zero gradients and stay there, and each operation on one costs about a
// hundred cycles. The caller's mode and exception flags come back afterwards.
//
// A compiler may move arithmetic across a change of mode, but not out of an indirect call. So make
// this just before dispatching to a target, and compute only behind that call.
class ScopedFloatMode {
 public:
  ScopedFloatMode() : callers_(Get()) { Set(kKernelMode); }
  ~ScopedFloatMode() { Set(callers_); }
  ScopedFloatMode(const ScopedFloatMode&) = delete;
  ScopedFloatMode& operator=(const ScopedFloatMode&) = delete;

 private:
#if defined(__x86_64__)
  using Mode = uint32_t;
  static constexpr Mode kDenormalsAreZero = 0x0040;
  static constexpr Mode kKernelMode = _MM_MASK_MASK | _MM_FLUSH_ZERO_ON | kDenormalsAreZero;
  static Mode Get() { return _mm_getcsr(); }
  static void Set(Mode mode) { _mm_setcsr(mode); }
#else
#error "Paceline's kernels need this processor's way to flush denormals."
#endif

  Mode callers_;
};

}  // namespace paceline::kernels
