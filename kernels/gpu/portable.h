// All that differs between a kernel on a device and the same kernel on the host: how to ask for
// plain IEEE arithmetic, for 16 bytes of memory at once, and for four threads' results together.
//
// Each operation rounds to nearest, keeps denormals unless it says so, and is never fused, so the
// standard fixes its every bit but those of a NaN. x86 hands on an operand's payload, and CUDA
// makes its own. So a NaN that arithmetic yields is a NaN on both, but maybe not the same one.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define PACELINE_PORTABLE __host__ __device__ __forceinline__
#else
#define PACELINE_PORTABLE inline
#endif

// An array stays in a device's registers only if every loop that indexes it is unrolled.
#ifdef __CUDA_ARCH__
#define PACELINE_UNROLL _Pragma("unroll")
#else
#define PACELINE_UNROLL
#endif

namespace paceline::kernels::gpu {

inline constexpr uint32_t kVectorBytes = 16;
inline constexpr float kLeastNormal = 0x1p-126F;
inline constexpr uint32_t kQuad = 4;

PACELINE_PORTABLE bool IsAligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kVectorBytes == 0;
}

#ifdef __CUDA_ARCH__

PACELINE_PORTABLE float Plus(float a, float b) { return __fadd_rn(a, b); }
PACELINE_PORTABLE float Times(float a, float b) { return __fmul_rn(a, b); }
PACELINE_PORTABLE double Plus(double a, double b) { return __dadd_rn(a, b); }
PACELINE_PORTABLE double Times(double a, double b) { return __dmul_rn(a, b); }
PACELINE_PORTABLE uint32_t CountOnes(uint32_t bits) { return __popc(bits); }
PACELINE_PORTABLE uint32_t LeadingZeros(uint32_t bits) { return __clz(bits); }

PACELINE_PORTABLE float FlushedSum(float a, float b) {
  float sum;
  asm("add.rn.ftz.f32 %0, %1, %2;" : "=f"(sum) : "f"(a), "f"(b));
  return sum;
}

template <typename Part, typename Join>
PACELINE_PORTABLE void InQuad(uint32_t thread, const Part& part, const Join& join) {
  const auto own = part(thread % kQuad);
  const uint32_t members = 0xfU << (thread % warpSize / kQuad * kQuad);
  std::array<std::remove_const_t<decltype(own)>, kQuad> all;
  PACELINE_UNROLL
  for (uint32_t lane = 0; lane < kQuad; ++lane) {
    PACELINE_UNROLL
    for (size_t i = 0; i < own.size(); ++i)
      all[lane][i] = __shfl_sync(members, own[i], lane, kQuad);
  }
  if (thread % kQuad == 0) join(all);
}

PACELINE_PORTABLE void LoadVector(const void* from, void* registers) {
  __builtin_assume(__isGlobal(from));
  const uint4 vector = *static_cast<const uint4*>(from);
  memcpy(registers, &vector, kVectorBytes);
}

PACELINE_PORTABLE void StoreVector(const void* registers, void* to) {
  uint4 vector;
  memcpy(&vector, registers, kVectorBytes);
  __stwb(static_cast<uint4*>(to), vector);  // nvcc would split a plain assignment.
}

#else

// The whole project is compiled with -ffp-contract=off, and RunOnHost() sets the mode.
PACELINE_PORTABLE float Plus(float a, float b) { return a + b; }
PACELINE_PORTABLE float Times(float a, float b) { return a * b; }
PACELINE_PORTABLE double Plus(double a, double b) { return a + b; }
PACELINE_PORTABLE double Times(double a, double b) { return a * b; }
PACELINE_PORTABLE uint32_t CountOnes(uint32_t bits) { return __builtin_popcount(bits); }
PACELINE_PORTABLE uint32_t LeadingZeros(uint32_t bits) {
  return bits == 0 ? 32 : __builtin_clz(bits);
}

// Denormal operands and results become zeros of their sign. A sum that is denormal is exact, so
// rounding has no say in that.
PACELINE_PORTABLE float FlushedSum(float a, float b) {
  const auto flush = [](float x) {
    return std::fabs(x) < kLeastNormal ? std::copysign(0.0F, x) : x;
  };
  return flush(flush(a) + flush(b));
}

// Four neighbouring threads each compute the array part(lane), and the first calls join() with all
// four. On the host, where threads take turns, the first does all of it.
template <typename Part, typename Join>
PACELINE_PORTABLE void InQuad(uint32_t thread, const Part& part, const Join& join) {
  if (thread % kQuad == 0) join(std::array{part(0), part(1), part(2), part(3)});
}

// The host would forgive what a device does not.
inline void FaultUnlessAligned(const void* address) {
  if (IsAligned(address)) return;
  std::fprintf(stderr, "A kernel accessed a misaligned vector at %p\n", address);
  std::abort();
}

PACELINE_PORTABLE void LoadVector(const void* from, void* registers) {
  FaultUnlessAligned(from);
  memcpy(registers, from, kVectorBytes);
}

PACELINE_PORTABLE void StoreVector(const void* registers, void* to) {
  FaultUnlessAligned(to);
  memcpy(to, registers, kVectorBytes);
}

#endif

}  // namespace paceline::kernels::gpu
