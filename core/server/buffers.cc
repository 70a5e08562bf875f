#include "core/server/buffers.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

namespace paceline {
namespace {

struct Bfloat16 {
  Bfloat16() = default;
  explicit Bfloat16(double value) {
    const auto wide = std::bit_cast<uint32_t>(static_cast<float>(value));
    bits = (wide + 0x7fff + (wide >> 16 & 1)) >> 16;  // To the nearest, and ties to even.
  }
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

template <typename Number>
void Average(std::span<const kernels::Term> values, std::span<std::byte> out) {
  double total_weight = 0;
  for (const kernels::Term& term : values) total_weight += term.weight;
  for (size_t at = 0; at < out.size(); at += sizeof(Number)) {
    double sum = 0;
    bool differs = false;
    for (const kernels::Term& term : values) {
      const std::byte* bytes = reinterpret_cast<const std::byte*>(term.gradient) + at;
      differs = differs || std::memcmp(bytes, &out[at], sizeof(Number)) != 0;
      Number number;
      std::memcpy(&number, bytes, sizeof number);
      sum += term.weight * static_cast<double>(number);
    }
    const auto mean = static_cast<Number>(sum / total_weight);
    if (differs) std::memcpy(&out[at], &mean, sizeof mean);
  }
}

}  // namespace

void MergeBuffer(pb::TensorInfo::Dtype dtype, std::span<const kernels::Term> values,
                 std::span<float> out) {
  const std::span bytes = std::as_writable_bytes(out);
  std::memcpy(bytes.data(), values[0].gradient, bytes.size());
  if (std::ranges::all_of(values.subspan(1), [&](const kernels::Term& term) {
        return std::memcmp(static_cast<const void*>(term.gradient), bytes.data(), bytes.size()) ==
               0;
      })) {
    return;
  }
  if (dtype == pb::TensorInfo::DTYPE_F32) Average<float>(values, bytes);
  if (dtype == pb::TensorInfo::DTYPE_F64) Average<double>(values, bytes);
  if (dtype == pb::TensorInfo::DTYPE_F16) Average<_Float16>(values, bytes);
  if (dtype == pb::TensorInfo::DTYPE_BF16) Average<Bfloat16>(values, bytes);
}

}  // namespace paceline
