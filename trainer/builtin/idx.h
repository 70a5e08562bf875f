// MNIST's file format, gzipped or not. Any bytes at all give an array or an error, and memory is
// allocated only for a size that the length of the input makes plausible.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/builtin/data_file.h"

namespace paceline {

// Row-major unsigned bytes. No dimension is zero.
struct IdxArray {
  std::vector<uint32_t> shape;
  std::unique_ptr<uint8_t[]> data;
  size_t size = 0;

  std::span<const uint8_t> values() const { return {data.get(), size}; }
};

// Parses a whole file, which must have `rank` dimensions. Errors do not name the file.
absl::StatusOr<IdxArray> ParseIdx(std::span<const uint8_t> file, uint8_t rank);

}  // namespace paceline
