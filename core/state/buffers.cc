#include "core/state/buffers.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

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

using Merge = pb::TensorInfo::Merge;

// Leaves the result in `left`.
template <typename Number>
void Blend(Merge merge, std::span<std::byte> left, double left_weight, const std::byte* right,
           double right_weight) {
  for (size_t at = 0; at < left.size(); at += sizeof(Number)) {
    if (std::memcmp(&left[at], right + at, sizeof(Number)) == 0) continue;
    Number a;
    Number b;
    std::memcpy(&a, &left[at], sizeof a);
    std::memcpy(&b, right + at, sizeof b);
    const auto x = static_cast<double>(a);
    const auto y = static_cast<double>(b);
    const auto merged = static_cast<Number>(merge == pb::TensorInfo::MERGE_MIN ? std::min(x, y)
                                            : merge == pb::TensorInfo::MERGE_MAX
                                                ? std::max(x, y)
                                                : (left_weight * x + right_weight * y) /
                                                      (left_weight + right_weight));
    std::memcpy(&left[at], &merged, sizeof merged);
  }
}

template <typename Number>
void MergeTree(Merge merge, std::span<const kernels::Term> values, std::span<std::byte> out) {
  if (values.size() == 1) {
    std::memmove(out.data(), values[0].gradient, out.size());
    return;
  }
  const std::span left = values.first(kernels::LeftOfRoot(values));
  const std::span right = values.subspan(left.size());
  std::vector<std::byte> other(out.size());
  MergeTree<Number>(merge, left, out);
  MergeTree<Number>(merge, right, other);
  Blend<Number>(merge, out, TreeWeight(left), other.data(), TreeWeight(right));
}

}  // namespace

void MergeBuffer(const Segment& buffer, std::span<const kernels::Term> values,
                 std::span<float> out) {
  const std::span bytes = std::as_writable_bytes(out);
  std::memmove(bytes.data(), values[0].gradient, bytes.size());
  if (std::ranges::all_of(values.subspan(1), [&](const kernels::Term& term) {
        return std::memcmp(static_cast<const void*>(term.gradient), bytes.data(), bytes.size()) ==
               0;
      })) {
    return;
  }
  if (buffer.dtype == pb::TensorInfo::DTYPE_F32) MergeTree<float>(buffer.merge, values, bytes);
  if (buffer.dtype == pb::TensorInfo::DTYPE_F64) MergeTree<double>(buffer.merge, values, bytes);
  if (buffer.dtype == pb::TensorInfo::DTYPE_F16) MergeTree<_Float16>(buffer.merge, values, bytes);
  if (buffer.dtype == pb::TensorInfo::DTYPE_BF16) MergeTree<Bfloat16>(buffer.merge, values, bytes);
}

float TreeWeight(std::span<const kernels::Term> terms) {
  if (terms.size() == 1) return terms[0].weight;
  const size_t left = kernels::LeftOfRoot(terms);
  return TreeWeight(terms.first(left)) + TreeWeight(terms.subspan(left));
}

}  // namespace paceline
