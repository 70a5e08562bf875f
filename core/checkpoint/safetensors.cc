#include "core/checkpoint/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/base/status_macros.h"
#include "core/checkpoint/master_weights.h"
#include "core/checkpoint/sha256.h"
#include "core/model/declaration.h"
#include "core/runtime/work.h"

namespace paceline {
namespace {

static_assert(std::endian::native == std::endian::little, "Stored numbers are little-endian.");

using Json = nlohmann::json;

// The header's length comes first, as 64 bits.
constexpr uint64_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 32 << 20;
constexpr int kMaxHeaderBrackets = 1 << 20;
constexpr uint64_t kBytesAtOnce = 1 << 20;

bool IsListOfSizes(const Json& entry, const char* key) {
  return entry.contains(key) && entry[key].is_array() &&
         std::ranges::all_of(entry[key], &Json::is_number_unsigned);
}

// The tensor's offset counts from the end of the header.
absl::StatusOr<StoredWeights::Tensor> ReadEntry(const std::string& name, const Json& entry,
                                                uint64_t data_bytes) {
  const auto invalid = [&](std::string_view why) {
    return absl::InvalidArgumentError(fmt::format("tensor {} {}", name, why));
  };
  if (!IsListOfSizes(entry, "shape") || !IsListOfSizes(entry, "data_offsets") ||
      entry["data_offsets"].size() != 2 || !entry.contains("dtype") ||
      !entry["dtype"].is_string()) {
    return invalid("lacks a dtype, a shape or two offsets");
  }
  const std::string type = entry["dtype"];
  pb::TensorInfo::Dtype dtype{};
  if (!pb::TensorInfo::Dtype_Parse("DTYPE_" + type, &dtype)) {
    return invalid(fmt::format("is {}, which no job can hold", type));
  }
  StoredWeights::Tensor tensor{.offset = entry["data_offsets"][0]};
  tensor.info.set_dtype(dtype);
  tensor.info.set_name(name);
  for (const uint64_t size : entry["shape"]) tensor.info.add_shape(size);
  RETURN_IF_ERROR(ValidateTensor(tensor.info));
  const uint64_t end = entry["data_offsets"][1];
  if (end > data_bytes) return invalid("ends past the end of the file");
  if (tensor.offset > end || end - tensor.offset != Bytes(tensor.info)) {
    return invalid("has offsets that do not fit its shape");
  }
  return tensor;
}

std::string HeaderFor(const std::vector<StoredWeights::Tensor>& tensors) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  uint64_t offset = 0;
  for (const StoredWeights::Tensor& tensor : tensors) {
    const pb::TensorInfo& info = tensor.info;
    header[info.name()] = {
        {"dtype", DtypeName(info.dtype())},
        {"shape", std::vector<uint64_t>(info.shape().begin(), info.shape().end())},
        {"data_offsets", {offset, offset + Bytes(info)}}};
    offset += Bytes(info);
  }
  std::string text = header.dump();
  text.append(-text.size() % kLengthBytes, ' ');  // Aligns the data.
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(uint64_t{text.size()});
  return std::string(length.begin(), length.end()) + text;
}

uint64_t RowBytes(const pb::TensorInfo& info) {
  return info.shape(0) == 0 ? 0 : Bytes(info) / info.shape(0);
}

absl::Status StreamTensor(const StoredWeights::Tensor& tensor,
                          const std::function<absl::Status(std::span<const std::byte>)>& consume) {
  if (tensor.stride == 0) return Stream(*tensor.file, tensor.offset, Bytes(tensor.info), consume);
  const uint64_t at_once = kBytesAtOnce / tensor.stride + 1;
  std::vector<std::byte> bytes;
  for (uint64_t row = 0; row < tensor.info.shape(0); row += at_once) {
    const Range rows{row, std::min(row + at_once, tensor.info.shape(0))};
    bytes.resize(rows.size() * RowBytes(tensor.info));
    RETURN_IF_ERROR(ReadRows(tensor, rows, bytes.data(), RowBytes(tensor.info)));
    RETURN_IF_ERROR(consume(bytes));
    CountWork(bytes.size());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadRows(const StoredWeights::Tensor& tensor, Range rows, std::byte* out,
                      uint64_t stride) {
  if (rows.empty()) return absl::OkStatus();
  const uint64_t row_bytes = RowBytes(tensor.info);
  const uint64_t apart = tensor.stride > 0 ? tensor.stride : row_bytes;
  std::vector<std::byte> stored((rows.size() - 1) * apart + row_bytes);
  RETURN_IF_ERROR(tensor.file->Read(tensor.offset + rows.begin * apart, stored));
  for (uint64_t i = 0; i < rows.size(); ++i) {
    std::memcpy(out + i * stride, &stored[i * apart], row_bytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<StoredWeights> ReadSafetensors(std::shared_ptr<File> file) {
  const auto invalid = [&](std::string_view why) {
    return absl::InvalidArgumentError(
        fmt::format("{} is not a usable safetensors file: {}", file->path(), why));
  };
  uint64_t length = 0;
  if (file->size() < kLengthBytes) return invalid("it is too short");
  RETURN_IF_ERROR(file->Read(0, std::as_writable_bytes(std::span(&length, 1))));
  if (length > std::min(kMaxHeaderBytes, file->size() - kLengthBytes)) {
    return invalid(fmt::format("its header claims {} bytes", length));
  }
  ASSIGN_OR_RETURN(const std::string text, ReadText(*file, kLengthBytes, length));
  // This bounds the parser's memory. A callback that limited its depth would take quadratic time.
  if (std::ranges::count(text, '[') + std::ranges::count(text, '{') > kMaxHeaderBrackets) {
    return invalid("its header has too many entries");
  }
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return invalid("its header is not a JSON object");

  const uint64_t data = kLengthBytes + length;
  StoredWeights weights;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    absl::StatusOr<StoredWeights::Tensor> tensor = ReadEntry(name, entry, file->size() - data);
    if (!tensor.ok()) return invalid(std::string(tensor.status().message()));
    tensor->offset += data;
    tensor->file = file;
    weights.tensors.push_back(*std::move(tensor));
  }
  weights.path = file->path();
  return weights;
}

absl::StatusOr<std::string> WriteSafetensors(StoredWeights weights, FileSystem& files,
                                             const std::string& path) {
  // The widest types come first, so that every tensor is aligned.
  std::ranges::sort(weights.tensors, {}, [](const StoredWeights::Tensor& tensor) {
    return std::pair(-ElementBytes(tensor.info.dtype()), std::string_view(tensor.info.name()));
  });
  Sha256 digest;
  RETURN_IF_ERROR(ReplaceFile(files, path, [&](File& out) {
    const auto write = [&](std::span<const std::byte> bytes) {
      digest.Add(bytes);
      return out.Append(bytes);
    };
    RETURN_IF_ERROR(write(AsBytes(HeaderFor(weights.tensors))));
    for (const StoredWeights::Tensor& tensor : weights.tensors) {
      RETURN_IF_ERROR(StreamTensor(tensor, write));
    }
    return absl::OkStatus();
  }));
  return digest.Finish();
}

absl::StatusOr<std::string> DigestOf(File& file) {
  Sha256 digest;
  RETURN_IF_ERROR(Stream(file, 0, file.size(), [&](std::span<const std::byte> bytes) {
    digest.Add(bytes);
    return absl::OkStatus();
  }));
  return digest.Finish();
}

absl::StatusOr<std::vector<std::string>> FindNonFinite(const StoredWeights& weights) {
  std::vector<std::string> names;
  for (const StoredWeights::Tensor& tensor : weights.tensors) {
    const bool has_floats = tensor.info.kind() == pb::TensorInfo::KIND_PARAMETER &&
                            tensor.info.dtype() == pb::TensorInfo::DTYPE_F32;
    if (!has_floats && !HasMasterWeights(tensor.info)) continue;
    bool finite = true;
    std::vector<float> floats;
    RETURN_IF_ERROR(StreamTensor(tensor, [&](std::span<const std::byte> bytes) {
      floats.resize(bytes.size() / ElementBytes(tensor.info.dtype()));
      Widen(tensor.info.dtype(), bytes, floats.data());
      finite = finite && std::ranges::all_of(floats, [](float x) { return std::isfinite(x); });
      return absl::OkStatus();
    }));
    if (!finite) names.push_back(tensor.info.name());
  }
  return names;
}

}  // namespace paceline
