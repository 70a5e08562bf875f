// The kernel of Squares. The order of its additions is fixed, so only four threads share a segment.
//
// Measure() squares element i into partial sum i % 16, and then folds those in halves. Addition
// commutes, so the fold gives the same bits if the partial sums are rotated. Here they are, so that
// the first aligned element goes to the first of them. Each thread keeps four, and so reads one
// vector of each line of 16 floats.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/gpu/flushed.h"
#include "kernels/gpu/launches.h"
#include "kernels/gpu/pack.h"

namespace paceline::kernels::gpu {

class SquaresKernel {
 public:
  static constexpr uint32_t kThreads = 64;  // Few, so that few segments still spread widely.

  explicit SquaresKernel(const Squares& squares) : squares_(squares) {}

  PACELINE_PORTABLE uint64_t blocks() const {
    return DivideUp(squares_.segment_count * kQuad, kThreads);
  }

  PACELINE_PORTABLE void operator()(uint64_t block, uint32_t thread) const {
    const uint64_t index = (block * kThreads + thread) / kQuad;
    if (index >= squares_.segment_count) return;
    const Segment segment = squares_.segments[index];
    const float* values = squares_.values.values + (segment.begin - squares_.values.origin);
    InQuad(
        thread, [&](uint32_t lane) { return SumLane(values, segment.count, lane); },
        [&](const std::array<LaneSums, kQuad>& lanes) {
          PartialSums sums;
          PACELINE_UNROLL
          for (uint32_t i = 0; i < kSums; ++i) sums[i] = lanes[i / kPack][i % kPack];
          squares_.out[index] = Fold<kSums / 2>(sums);
        });
  }

 private:
  static constexpr uint32_t kPack = kPerVector<float>;
  static constexpr uint32_t kSums = kQuad * kPack;
  static constexpr uint32_t kLinesInFlight = 8;
  using LaneSums = std::array<double, kPack>;
  using PartialSums = std::array<double, kSums>;

  PACELINE_PORTABLE static LaneSums SumLane(const float* values, uint32_t count, uint32_t lane) {
    const Cut<kLinesInFlight * kSums, uint32_t> cut(values, count);
    LaneSums sums = {};
    PACELINE_UNROLL
    for (uint32_t back = 1; back < kPack; ++back) {
      if (lane == kQuad - 1 && back <= cut.head) {
        AddSquare(values[cut.head - back], sums[kPack - back]);
      }
    }
    for (uint32_t p = 0; p < cut.packs; ++p) {
      std::array<Pack<float, kPack>, kLinesInFlight> lines;
      PACELINE_UNROLL
      for (uint32_t k = 0; k < kLinesInFlight; ++k) {
        LoadVector(values + cut.PackAt(p) + k * kSums + lane * kPack, lines[k].data());
      }
      PACELINE_UNROLL
      for (uint32_t i = 0; i < kLinesInFlight * kPack; ++i) {
        AddSquare(lines[i / kPack][i % kPack], sums[i % kPack]);
      }
    }
    for (uint32_t at = cut.PackAt(cut.packs) + lane * kPack; at < count; at += kSums) {
      PACELINE_UNROLL
      for (uint32_t i = 0; i < kPack; ++i) {
        if (at + i < count) AddSquare(values[at + i], sums[i]);
      }
    }
    return sums;
  }

  PACELINE_PORTABLE static void AddSquare(float value, double& sum) {
    const double x = Flush(value);
    sum = Plus(sum, Times(x, x));
  }

  template <uint32_t kHalf>
  PACELINE_PORTABLE static double Fold(PartialSums& sums) {
    PACELINE_UNROLL
    for (uint32_t i = 0; i < kHalf; ++i) sums[i] = Plus(sums[i], sums[i + kHalf]);
    if constexpr (kHalf > 1) Fold<kHalf / 2>(sums);
    return sums[0];
  }

  Squares squares_;
};

}  // namespace paceline::kernels::gpu
