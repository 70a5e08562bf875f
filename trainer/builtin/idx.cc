#include "trainer/builtin/idx.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/status_macros.h"

namespace paceline {
namespace {

constexpr uint32_t kUnsignedBytesMagic = 0x0800;  // The lowest byte is the rank.

absl::StatusOr<uint32_t> ReadHeaderWord(FileContent& content) {
  uint8_t bytes[4];
  ASSIGN_OR_RETURN(const size_t count, content.Read(bytes));
  if (count < sizeof bytes) return absl::InvalidArgumentError("truncated: it ends in its header");
  return uint32_t{bytes[0]} << 24 | uint32_t{bytes[1]} << 16 | uint32_t{bytes[2]} << 8 | bytes[3];
}

// Returns an array with no data yet.
absl::StatusOr<IdxArray> ReadHeader(FileContent& content, uint8_t rank) {
  ASSIGN_OR_RETURN(const uint32_t magic, ReadHeaderWord(content));
  if (magic != kUnsignedBytesMagic + rank) {
    return absl::InvalidArgumentError(
        fmt::format("wrong magic number {:#010x}: a {}-dimensional IDX file of bytes has {:#010x}",
                    magic, rank, kUnsignedBytesMagic + rank));
  }
  IdxArray array = {.size = 1};
  for (int i = 0; i < rank; ++i) {
    ASSIGN_OR_RETURN(const uint32_t dimension, ReadHeaderWord(content));
    array.shape.push_back(dimension);
    array.size = std::min(array.size * dimension, kMaxDataBytes + 1);  // So that it cannot wrap.
  }
  if (array.size == 0) {
    return absl::InvalidArgumentError(
        fmt::format("empty: its shape is {}", fmt::join(array.shape, "x")));
  }
  if (array.size > kMaxDataBytes) {
    return absl::InvalidArgumentError(fmt::format("its shape {} is over the limit of {} bytes",
                                                  fmt::join(array.shape, "x"), kMaxDataBytes));
  }
  return array;
}

absl::Status Truncated(const IdxArray& array, size_t present) {
  return absl::InvalidArgumentError(
      fmt::format("truncated: its shape {} needs {} bytes, but it has {}",
                  fmt::join(array.shape, "x"), array.size, present));
}

}  // namespace

absl::StatusOr<IdxArray> ParseIdx(std::span<const uint8_t> file, uint8_t rank) {
  if (file.size() > kMaxDataBytes) {
    return absl::InvalidArgumentError(fmt::format("over the limit of {} bytes", kMaxDataBytes));
  }
  FileContent content(file);
  ASSIGN_OR_RETURN(IdxArray array, ReadHeader(content, rank));

  if (!content.gzipped()) {
    const size_t present = file.size() - sizeof(uint32_t) * (1 + rank);
    if (present < array.size) return Truncated(array, present);
  } else if (array.size > MaxUnpackedBytes(file.size())) {
    return absl::InvalidArgumentError(
        fmt::format("truncated, or packed more than {} to 1: {} bytes claim to hold {}; if the "
                    "file is whole, unpack it first",
                    kMaxGzipRatio, file.size(), array.size));
  }

  array.data = std::make_unique_for_overwrite<uint8_t[]>(array.size);
  ASSIGN_OR_RETURN(const size_t present, content.Read({array.data.get(), array.size}));
  if (present < array.size) return Truncated(array, present);

  // Reading on also reaches a gzip stream's checksum.
  uint8_t next[1];
  ASSIGN_OR_RETURN(const size_t extra, content.Read(next));
  if (extra > 0) {
    return absl::InvalidArgumentError(fmt::format("trailing bytes after the {} of its shape {}",
                                                  array.size, fmt::join(array.shape, "x")));
  }
  return array;
}

}  // namespace paceline
