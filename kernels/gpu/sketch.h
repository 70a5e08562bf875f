// The kernel of Sketch. A thread makes one part, and so reads one vector of each line of 16 floats.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/gpu/launches.h"
#include "kernels/gpu/pack.h"

namespace paceline::kernels::gpu {

class SketchKernel {
 public:
  static constexpr uint32_t kThreads = 64;

  explicit SketchKernel(const Sketch& sketch) : sketch_(sketch) {}

  PACELINE_PORTABLE uint64_t blocks() const {
    return DivideUp(sketch_.segment_count * Sketch::kParts, kThreads);
  }

  PACELINE_PORTABLE void operator()(uint64_t block, uint32_t thread) const {
    const uint64_t index = block * kThreads + thread;
    if (index >= sketch_.segment_count * Sketch::kParts) return;
    const Segment segment = sketch_.segments[index / Sketch::kParts];
    const float* values = sketch_.values + segment.begin;

    Sketch::Part part = {};
    uint32_t at = index % Sketch::kParts * kPack;
    for (; at + kPack <= segment.count; at += Sketch::kParts * kPack) {
      const Pack<float, kPack> pack = Load<kPack>(values + at);
      PACELINE_UNROLL
      for (uint32_t i = 0; i < kPack; ++i) Add(pack[i], at + i, part.signed_sums[i], part);
    }
    PACELINE_UNROLL
    for (uint32_t i = 0; i < kPack; ++i) {
      if (at + i < segment.count) Add(values[at + i], at + i, part.signed_sums[i], part);
    }
    sketch_.out[index] = part;
  }

 private:
  static constexpr uint32_t kPack = kPerVector<float>;

  // SplitMix64's finalizer. It maps no two numbers to one, so one changed float always shows.
  PACELINE_PORTABLE static uint64_t Mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58'476d'1ce4'e5b9;
    x = (x ^ (x >> 27)) * 0x94d0'49bb'1331'11eb;
    return x ^ (x >> 31);
  }

  PACELINE_PORTABLE static void Add(float value, uint64_t place, float& sum, Sketch::Part& part) {
    value = Plus(value, 0.0F);  // Turns -0 into 0.
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    part.checksum += Mix(place << 32 | bits);
    part.squares = Plus(part.squares, Times(double{value}, double{value}));
    sum = Plus(sum, Mix(place) % 2 == 0 ? value : -value);
  }

  Sketch sketch_;
};

}  // namespace paceline::kernels::gpu
