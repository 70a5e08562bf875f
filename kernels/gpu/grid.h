// Which kernel a launch runs, and on what grid: the same for a device and for the host.
//
// A kernel is a value that travels as the launch's one parameter. It has blocks() blocks of
// kThreads threads, and kernel(block, thread) is the work of one thread.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <variant>

#include "kernels/gpu/launches.h"
#include "kernels/gpu/move.h"
#include "kernels/gpu/rows.h"
#include "kernels/gpu/sketch.h"
#include "kernels/gpu/squares.h"
#include "kernels/gpu/sum.h"

namespace paceline::kernels::gpu {

// CUDA's limits.
inline constexpr uint32_t kMaxGridBlocks = 0x7fff'ffff;
inline constexpr uint32_t kMaxBlockThreads = 1024;
inline constexpr uint32_t kMaxParameterBytes = 4096;

// CUDA refuses a grid of no blocks, so with 0 there must be no launch.
template <typename Kernel>
uint32_t GridBlocks(const Kernel& kernel) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= kMaxParameterBytes);
  static_assert(Kernel::kThreads <= kMaxBlockThreads);
  return std::min<uint64_t>(kernel.blocks(), kMaxGridBlocks);
}

// If the kernel has more blocks than the grid, each of the grid's stands for several.
template <typename Kernel>
PACELINE_PORTABLE void RunThread(const Kernel& kernel, uint32_t grid_blocks, uint32_t grid_block,
                                 uint32_t thread) {
  for (uint64_t block = grid_block; block < kernel.blocks(); block += grid_blocks) {
    kernel(block, thread);
  }
}

// Each of these returns run(kernel).

auto WithKernel(const Sum& sum, const auto& run) {
  if (sum.term_count <= 2) return run(SumKernel<2>(sum));
  if (sum.term_count <= 4) return run(SumKernel<4>(sum));
  if (sum.term_count <= 8) return run(SumKernel<8>(sum));
  if (CountOnes(sum.micro_batch_bits) <= kFewLevels) {
    return run(SumKernel<kMaxSumTerms, kFewLevels>(sum));
  }
  return run(SumKernel<kMaxSumTerms, kMicroBatchBits>(sum));
}

auto WithKernel(const Squares& squares, const auto& run) { return run(SquaresKernel(squares)); }
auto WithKernel(const Sketch& sketch, const auto& run) { return run(SketchKernel(sketch)); }

template <Format kFrom>
auto WithKernelFrom(const Move& move, const auto& run) {
  if (move.to == Format::kF16) return run(MoveKernel<kFrom, Format::kF16>(move));
  if (move.to == Format::kBf16) return run(MoveKernel<kFrom, Format::kBf16>(move));
  return run(MoveKernel<kFrom, Format::kF32>(move));
}

auto WithKernel(const Move& move, const auto& run) {
  if (move.from == Format::kF16) return WithKernelFrom<Format::kF16>(move, run);
  if (move.from == Format::kBf16) return WithKernelFrom<Format::kBf16>(move, run);
  return WithKernelFrom<Format::kF32>(move, run);
}

auto WithKernel(const GatherRows& rows, const auto& run) { return run(RowsKernel(rows)); }
auto WithKernel(const SumRows& rows, const auto& run) { return run(RowsKernel(rows)); }

auto WithKernel(const Launch& launch, const auto& run) {
  return std::visit([&](const auto& arguments) { return WithKernel(arguments, run); }, launch);
}

}  // namespace paceline::kernels::gpu
