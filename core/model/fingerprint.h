// Boils a micro-batch's result down to a few numbers, by which two computations of it are compared.
//
// The checksum differs if any bit does, apart from the sign of a zero. The projections are a count
// sketch: the distance between two results' projections is about that between their gradients. None
// of it depends on the order in which parts are added, but for the rounding of the sums.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace paceline {

class Fingerprinter {
 public:
  static constexpr size_t kProjections = 16;
  static constexpr size_t kMostParts = 256;
  static constexpr size_t kPieceFloats = 4096;

  // How many consecutive tensors share a part, in a model of so many.
  static constexpr size_t TensorsAPart(size_t tensors) { return tensors / kMostParts + 1; }

  // `weight` is the micro-batch's.
  Fingerprinter(size_t tensors, double weight);

  // Of a tensor's gradient, from a multiple of kPieceFloats on.
  void AddGradient(uint32_t tensor, uint64_t begin, std::span<const float> floats);
  // What a device has made of a run of a tensor's gradient, which `key` tells from all others.
  struct Sketch {
    std::array<float, kProjections> signed_sums{};
    double squares = 0;
    uint64_t checksum = 0;
  };
  void AddSketch(uint32_t tensor, uint64_t key, const Sketch& sketch);
  void AddRow(uint32_t table, uint64_t id, std::span<const float> floats);
  void AddBuffer(uint32_t tensor, std::span<const std::byte> bytes);

  [[nodiscard]] uint64_t checksum() const { return checksum_; }
  [[nodiscard]] const std::vector<uint32_t>& parts() const { return parts_; }
  [[nodiscard]] double squares() const { return squares_; }
  [[nodiscard]] const std::array<double, kProjections>& projections() const { return projections_; }

 private:
  void AddPiece(uint32_t tensor, uint64_t key, std::span<const float> floats);
  void Count(uint32_t tensor, uint64_t checksum);

  size_t tensors_a_part_;
  uint64_t checksum_;
  std::vector<uint32_t> parts_;
  double squares_ = 0;
  std::array<double, kProjections> projections_{};
};

uint64_t ChecksumOf(std::span<const std::byte> bytes, uint64_t seed);

}  // namespace paceline
