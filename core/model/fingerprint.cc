#include "core/model/fingerprint.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/base/random.h"

namespace paceline {
namespace {

constexpr size_t kLanes = Fingerprinter::kProjections;
using Piece = std::array<float, Fingerprinter::kPieceFloats>;

constexpr Piece kSigns = [] {
  Piece signs{};
  for (size_t i = 0; i < signs.size(); ++i) signs[i] = Scramble(i) % 2 == 0 ? 1 : -1;
  return signs;
}();

}  // namespace

uint64_t ChecksumOf(std::span<const std::byte> bytes, uint64_t seed) {
  return Draw(seed, XXH3_64bits(bytes.data(), bytes.size()));
}

Fingerprinter::Fingerprinter(size_t tensors, double weight)
    : tensors_a_part_(TensorsAPart(tensors)),
      checksum_(Scramble(std::bit_cast<uint32_t>(static_cast<float>(weight)))),
      parts_((tensors + tensors_a_part_ - 1) / tensors_a_part_) {}

void Fingerprinter::AddGradient(uint32_t tensor, uint64_t begin, std::span<const float> floats) {
  for (size_t at = 0; at < floats.size(); at += kPieceFloats) {
    AddPiece(tensor, Draw(tensor, begin + at),
             floats.subspan(at, std::min(kPieceFloats, floats.size() - at)));
  }
}

void Fingerprinter::AddRow(uint32_t table, uint64_t id, std::span<const float> floats) {
  AddGradient(table, Scramble(id), floats);
}

void Fingerprinter::AddBuffer(uint32_t tensor, std::span<const std::byte> bytes) {
  Count(tensor, ChecksumOf(bytes, tensor));
}

// Loops over whole lanes, so that the compiler makes vectors of them.
void Fingerprinter::AddPiece(uint32_t tensor, uint64_t key, std::span<const float> floats) {
  Piece values;  // NOLINT(cppcoreguidelines-pro-type-member-init): a row fills little of it.
  const size_t padded = (floats.size() + kLanes - 1) / kLanes * kLanes;
  std::fill(std::ranges::copy(floats, values.begin()).out, values.begin() + padded, 0.0F);
  std::array<float, kLanes> sums{};
  std::array<double, kLanes> squares{};
  for (size_t at = 0; at < padded; at += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const float value = values[at + lane] += 0.0F;  // Turns -0 into 0.
      sums[lane] += kSigns[at + lane] * value;
      squares[lane] += double{value} * value;
    }
  }
  const uint64_t checksum = XXH3_64bits(values.data(), floats.size_bytes());
  AddSketch(tensor, key, {sums, std::accumulate(squares.begin(), squares.end(), 0.0), checksum});
}

void Fingerprinter::AddSketch(uint32_t tensor, uint64_t key, const Sketch& sketch) {
  for (size_t lane = 0; lane < kLanes; ++lane) {
    const float sum = sketch.signed_sums[lane];
    projections_[(lane + key) % kLanes] += (key >> (32 + lane)) % 2 == 0 ? sum : -sum;
  }
  squares_ += sketch.squares;
  Count(tensor, Draw(key, sketch.checksum));
}

void Fingerprinter::Count(uint32_t tensor, uint64_t checksum) {
  checksum_ += checksum;
  parts_[tensor / tensors_a_part_] += static_cast<uint32_t>(checksum);
}

}  // namespace paceline
