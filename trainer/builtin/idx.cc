#include "trainer/builtin/idx.h"

#define ZLIB_CONST
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <string_view>

#include "core/status_macros.h"

namespace paceline {
namespace {

constexpr uint32_t kUnsignedBytesMagic = 0x0800;  // The lowest byte is the rank.

bool StartsWithGzip(std::span<const uint8_t> bytes) {
  return bytes.size() >= 2 && bytes[0] == 0x1f && bytes[1] == 0x8b;
}

// A file's content, unpacked no further than it is read.
class Content {
 public:
  explicit Content(std::span<const uint8_t> file) : rest_(file), gzipped_(StartsWithGzip(file)) {}
  ~Content() { inflateEnd(&stream_); }
  Content(const Content&) = delete;
  Content& operator=(const Content&) = delete;

  bool gzipped() const { return gzipped_; }

  // Returns how many bytes it wrote: fewer than asked only at the end.
  absl::StatusOr<size_t> Read(std::span<uint8_t> out) {
    if (gzipped_) return Inflate(out);
    const size_t count = std::min(out.size(), rest_.size());
    std::copy_n(rest_.begin(), count, out.begin());
    rest_ = rest_.subspan(count);
    return count;
  }

 private:
  absl::StatusOr<size_t> Inflate(std::span<uint8_t> out) {
    constexpr int kGzipOnly = 16;
    if (stream_.state == nullptr && inflateInit2(&stream_, kGzipOnly + MAX_WBITS) != Z_OK) {
      return absl::ResourceExhaustedError("no memory to unpack it");
    }
    stream_.next_out = out.data();
    stream_.avail_out = static_cast<uInt>(out.size());
    while (stream_.avail_out > 0) {
      if (member_ended_) {  // A gzip file is any number of members.
        if (rest_.empty()) break;
        if (!StartsWithGzip(rest_)) {
          return absl::InvalidArgumentError("trailing bytes after the gzip stream");
        }
        inflateReset(&stream_);
      }
      stream_.next_in = rest_.data();
      stream_.avail_in = static_cast<uInt>(rest_.size());
      const int result = inflate(&stream_, Z_NO_FLUSH);
      rest_ = rest_.last(stream_.avail_in);
      member_ended_ = result == Z_STREAM_END;
      if (result != Z_OK && !member_ended_) return InflateError(result);
    }
    return out.size() - stream_.avail_out;
  }

  absl::Status InflateError(int result) const {
    if (result == Z_BUF_ERROR)
      return absl::InvalidArgumentError("truncated: the gzip stream ends early");
    const std::string_view cause = stream_.msg != nullptr ? stream_.msg : zError(result);
    return absl::InvalidArgumentError(fmt::format(
        "damaged gzip stream: {}", cause == "incorrect data check" ? "wrong CRC" : cause));
  }

  std::span<const uint8_t> rest_;
  bool gzipped_;
  bool member_ended_ = false;
  z_stream stream_ = {};
};

absl::StatusOr<uint32_t> ReadHeaderWord(Content& content) {
  uint8_t bytes[4];
  ASSIGN_OR_RETURN(const size_t count, content.Read(bytes));
  if (count < sizeof bytes) return absl::InvalidArgumentError("truncated: it ends in its header");
  return uint32_t{bytes[0]} << 24 | uint32_t{bytes[1]} << 16 | uint32_t{bytes[2]} << 8 | bytes[3];
}

// Returns an array with no data yet.
absl::StatusOr<IdxArray> ReadHeader(Content& content, uint8_t rank) {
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
    array.size = std::min(array.size * dimension, kMaxIdxBytes + 1);  // So that it cannot wrap.
  }
  if (array.size == 0) {
    return absl::InvalidArgumentError(
        fmt::format("empty: its shape is {}", fmt::join(array.shape, "x")));
  }
  if (array.size > kMaxIdxBytes) {
    return absl::InvalidArgumentError(fmt::format("its shape {} is over the limit of {} bytes",
                                                  fmt::join(array.shape, "x"), kMaxIdxBytes));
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
  if (file.size() > kMaxIdxBytes) {
    return absl::InvalidArgumentError(fmt::format("over the limit of {} bytes", kMaxIdxBytes));
  }
  Content content(file);
  ASSIGN_OR_RETURN(IdxArray array, ReadHeader(content, rank));

  if (!content.gzipped()) {
    const size_t present = file.size() - sizeof(uint32_t) * (1 + rank);
    if (present < array.size) return Truncated(array, present);
  } else if (array.size > std::max(kGzipAllowanceBytes, kMaxGzipRatio * file.size())) {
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
