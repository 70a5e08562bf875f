#include "tools/audit/tensor_diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>
#include <map>
#include <utility>

#include "core/base/status_macros.h"
#include "core/model/declaration.h"

namespace paceline {
namespace {

using Stored = StoredWeights::Tensor;

constexpr uint64_t kComparedBytes = 256 << 10;

template <typename Number>
Number LoadAs(const std::byte* from) {
  Number number;
  std::memcpy(&number, from, sizeof number);
  return number;
}

// A long double holds any 64-bit integer.
template <typename Number, typename Wide = double>
double Apart(const std::byte* a, const std::byte* b) {
  return static_cast<double>(
      std::abs(static_cast<Wide>(LoadAs<Number>(a)) - static_cast<Wide>(LoadAs<Number>(b))));
}

double Bfloat16sApart(const std::byte* a, const std::byte* b) {
  const auto widen = [](const std::byte* from) -> double {
    return std::bit_cast<float>(uint32_t{LoadAs<uint16_t>(from)} << 16);
  };
  return std::abs(widen(a) - widen(b));
}

// By dtype.
constexpr std::array<double (*)(const std::byte*, const std::byte*),
                     pb::TensorInfo::Dtype_ARRAYSIZE>
    kDistances = {Apart<float>,
                  Apart<double>,
                  Apart<_Float16>,
                  Bfloat16sApart,
                  Apart<int64_t, long double>,
                  Apart<int32_t>,
                  Apart<int16_t>,
                  Apart<int8_t>,
                  Apart<uint8_t>,
                  Apart<uint8_t>,
                  Apart<std::complex<float>, std::complex<double>>};

std::string FormOf(const Stored* tensor) {
  return tensor == nullptr ? "" : DtypeName(tensor->info.dtype()) + " " + FormatShape(tensor->info);
}

uint64_t BytesOfARow(const Stored& table) { return Bytes(table.info) / table.info.shape(0); }

// From `offset` within the tensor's own bytes. A table in a checkpoint is read in whole rows.
absl::Status ReadPiece(const Stored& tensor, uint64_t offset, std::span<std::byte> out) {
  if (tensor.stride == 0) return tensor.file->Read(tensor.offset + offset, out);
  const uint64_t row = BytesOfARow(tensor);
  return ReadRows(tensor, {offset / row, (offset + out.size()) / row}, out.data(), row);
}

absl::Status CompareElements(const Stored& first, const Stored& second,
                             TensorDifference& difference) {
  difference.elements = Elements(first.info);
  if (difference.elements == 0) return absl::OkStatus();
  const uint64_t bytes = Bytes(first.info);
  const uint64_t stride = std::max(first.stride, second.stride);
  const uint64_t at_once =
      stride == 0 ? kComparedBytes : (kComparedBytes / stride + 1) * BytesOfARow(first);
  const size_t width = ElementBytes(first.info.dtype());
  std::vector<std::byte> a;
  std::vector<std::byte> b;
  for (uint64_t offset = 0; offset < bytes; offset += at_once) {
    a.resize(std::min(at_once, bytes - offset));
    b.resize(a.size());
    RETURN_IF_ERROR(ReadPiece(first, offset, a));
    RETURN_IF_ERROR(ReadPiece(second, offset, b));
    if (std::memcmp(a.data(), b.data(), a.size()) == 0) continue;
    for (size_t i = 0; i < a.size(); i += width) {
      if (std::memcmp(&a[i], &b[i], width) == 0) continue;
      const double distance = kDistances.at(first.info.dtype())(&a[i], &b[i]);
      difference.largest = std::isnan(distance) ? std::numeric_limits<double>::infinity()
                                                : std::max(difference.largest, distance);
      ++difference.differing;
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<WeightsDifference> CompareWeights(const StoredWeights& first,
                                                 const StoredWeights& second) {
  std::map<std::string_view, std::pair<const Stored*, const Stored*>> pairs;
  for (const Stored& tensor : first.tensors) pairs[tensor.info.name()].first = &tensor;
  for (const Stored& tensor : second.tensors) pairs[tensor.info.name()].second = &tensor;

  WeightsDifference weights{.tensors = pairs.size()};
  for (const auto& [name, pair] : pairs) {
    TensorDifference tensor{std::string(name), FormOf(pair.first), FormOf(pair.second)};
    if (tensor.first_form == tensor.second_form) {
      RETURN_IF_ERROR(CompareElements(*pair.first, *pair.second, tensor));
      if (tensor.differing == 0) continue;
    }
    weights.differing.push_back(std::move(tensor));
  }
  return weights;
}

std::string Describe(const TensorDifference& difference) {
  if (difference.first_form == difference.second_form) {
    return fmt::format("{} of {} elements differ, by at most {:.3g}", difference.differing,
                       difference.elements, difference.largest);
  }
  const auto or_nothing = [](const std::string& form) { return form.empty() ? "nothing" : form; };
  return or_nothing(difference.first_form) + " against " + or_nothing(difference.second_form);
}

}  // namespace paceline
