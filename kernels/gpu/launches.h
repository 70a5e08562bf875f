// What a GPU can be asked to do. Each kernel is a plain struct of arguments, whose pointers are to
// the device's memory, and gives the bits of the CPU kernels in kernels/mean.h.
//
// No thread of a kernel waits for another or shares memory with it, but through InQuad(). So a
// plain loop over the launch grid is a faithful run of it, which is how the same code is tested
// where there is no GPU.
//
// The one exception to the same bits: where arithmetic yields a NaN, a device may yield another.
#pragma once

#include <array>
#include <cstdint>
#include <variant>

namespace paceline::kernels::gpu {

// A run of one tensor's floats within one block of the flat arrays, so at most 4,096.
struct Segment {
  uint64_t begin = 0;
  uint32_t count = 0;
  uint32_t tensor = 0;
};

// Holds the floats of the flat arrays from `origin` on.
template <typename Float>
struct Window {
  Float* values = nullptr;
  uint64_t origin = 0;
};

struct Term {
  uint32_t micro_batch = 0;  // Below 4,096.
  Window<const float> gradient;
};

// In each segment, out = tree(factor * gradient) * scale. Floats between segments are left alone.
// `out` may be one of the terms.
struct Sum {
  const Segment* segments = nullptr;
  uint64_t segment_count = 0;
  const Term* terms = nullptr;  // By ascending micro-batch.
  uint32_t term_count = 0;
  // At [tensor * term_count + term]. With 0 a term drops out of the tree, and is not read. A
  // segment that is left without terms becomes zeros.
  const float* factors = nullptr;
  float scale = 1;
  Window<float> out;
  // Has every bit that some term's micro-batch has. The fewer there are, the lower the tree.
  uint32_t micro_batch_bits = 0xfff;
};

// For each segment, the sum of its squares as kernels::MeanAndSquares() adds them, which is finite
// exactly if they all are.
struct Squares {
  const Segment* segments = nullptr;
  uint64_t segment_count = 0;
  Window<const float> values;
  double* out = nullptr;
};

// Boils each segment down to four parts, from which a micro-batch's fingerprint is made. Part k has
// lanes 4k to 4k + 3, where float i of a segment is in lane i % 16. A zero's sign does not count.
struct Sketch {
  static constexpr uint32_t kParts = 4;
  struct Part {
    std::array<float, 4> signed_sums;  // By lane. A float's sign depends on its place alone.
    double squares;
    uint64_t checksum;
  };

  const Segment* segments = nullptr;
  uint64_t segment_count = 0;
  const float* values = nullptr;
  Part* out = nullptr;
};

enum class Format : uint8_t { kF32, kF16, kBf16 };

// Packs tensors into a bucket or unpacks them, converting to the nearest value, with ties to even.
// The pieces travel in the launch itself, so that the backward pass waits for no table to be
// copied.
struct Move {
  static constexpr uint32_t kMaxPieces = 96;
  struct Piece {
    const void* from = nullptr;  // Each is aligned only to its element.
    void* to = nullptr;
    uint64_t count = 0;
  };

  std::array<Piece, kMaxPieces> pieces{};
  uint32_t piece_count = 0;
  Format from = Format::kF32;
  Format to = Format::kF32;
  uint32_t* changed = nullptr;  // Unless null, becomes 1 if any bit of a destination changes.
};

// out[i] = rows[places[i]]
struct GatherRows {
  const float* rows = nullptr;
  const uint32_t* places = nullptr;
  uint64_t count = 0;
  uint64_t width = 0;
  float* out = nullptr;
};

// out[i] = ((rows[order[starts[i]]] + the next) + ...), up to starts[i + 1], as paceline_scatter()
// adds the gradients of a repeated id, so keeping denormals. Each has at least one.
struct SumRows {
  const float* rows = nullptr;
  const uint32_t* order = nullptr;
  const uint32_t* starts = nullptr;
  uint64_t count = 0;
  uint64_t width = 0;
  float* out = nullptr;
};

using Launch = std::variant<Sum, Squares, Sketch, Move, GatherRows, SumRows>;

// Runs every thread of the launch's grid, one after another, on pointers to the host's memory.
void RunOnHost(const Launch& launch);

}  // namespace paceline::kernels::gpu
