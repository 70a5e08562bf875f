#include "trainer/builtin/data_file.h"

#define ZLIB_CONST
#include <fmt/core.h>
#include <zlib.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "core/base/status_macros.h"

namespace paceline {
namespace {

bool StartsWithGzip(std::span<const uint8_t> bytes) {
  return bytes.size() >= 2 && bytes[0] == 0x1f && bytes[1] == 0x8b;
}

}  // namespace

absl::Status BadFile(const std::string& path, std::string_view cause) {
  return absl::InvalidArgumentError(fmt::format("{}: {}", path, cause));
}

absl::StatusOr<std::vector<uint8_t>> ReadDataFile(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) {
    return BadFile(path, error ? error.message() : "not a regular file");
  }
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return BadFile(path, error.message());
  if (size > kMaxDataBytes) {
    return BadFile(path, fmt::format("{} bytes is over the limit of {}", size, kMaxDataBytes));
  }

  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  if (file == nullptr) return BadFile(path, std::generic_category().message(errno));
  std::vector<uint8_t> bytes(size);
  if (size > 0) bytes.resize(std::fread(bytes.data(), 1, size, file.get()));
  if (std::ferror(file.get()) != 0) return BadFile(path, std::generic_category().message(errno));
  return bytes;
}

FileContent::FileContent(std::span<const uint8_t> file)
    : rest_(file), gzipped_(StartsWithGzip(file)), stream_(std::make_unique<z_stream>()) {}

FileContent::~FileContent() { inflateEnd(stream_.get()); }

absl::StatusOr<size_t> FileContent::Read(std::span<uint8_t> out) {
  if (gzipped_) return Inflate(out);
  const size_t count = std::min(out.size(), rest_.size());
  std::copy_n(rest_.begin(), count, out.begin());
  rest_ = rest_.subspan(count);
  return count;
}

absl::StatusOr<size_t> FileContent::Inflate(std::span<uint8_t> out) {
  constexpr int kGzipOnly = 16;
  z_stream& stream = *stream_;
  if (stream.state == nullptr && inflateInit2(&stream, kGzipOnly + MAX_WBITS) != Z_OK) {
    return absl::ResourceExhaustedError("no memory to unpack it");
  }
  stream.next_out = out.data();
  stream.avail_out = static_cast<uInt>(out.size());
  while (stream.avail_out > 0) {
    if (member_ended_) {  // A gzip file is any number of members.
      if (rest_.empty()) break;
      if (!StartsWithGzip(rest_)) {
        return absl::InvalidArgumentError("trailing bytes after the gzip stream");
      }
      inflateReset(&stream);
    }
    stream.next_in = rest_.data();
    stream.avail_in = static_cast<uInt>(rest_.size());
    const int result = inflate(&stream, Z_NO_FLUSH);
    rest_ = rest_.last(stream.avail_in);
    member_ended_ = result == Z_STREAM_END;
    if (result != Z_OK && !member_ended_) return InflateError(result);
  }
  return out.size() - stream.avail_out;
}

absl::Status FileContent::InflateError(int result) const {
  if (result == Z_BUF_ERROR) {
    return absl::InvalidArgumentError("truncated: the gzip stream ends early");
  }
  const std::string_view cause = stream_->msg != nullptr ? stream_->msg : zError(result);
  return absl::InvalidArgumentError(fmt::format(
      "damaged gzip stream: {}", cause == "incorrect data check" ? "wrong CRC" : cause));
}

absl::StatusOr<std::string> Unpack(std::span<const uint8_t> file) {
  FileContent content(file);
  std::string all;
  std::vector<uint8_t> piece(size_t{1} << 16);
  while (true) {
    ASSIGN_OR_RETURN(const size_t count, content.Read(piece));
    if (all.size() + count > kMaxDataBytes) {
      return absl::InvalidArgumentError(
          fmt::format("its content is over the limit of {} bytes", kMaxDataBytes));
    }
    if (all.size() + count > MaxUnpackedBytes(file.size())) {
      return absl::InvalidArgumentError(
          fmt::format("packed more than {} to 1; unpack it first", kMaxGzipRatio));
    }
    all.append(reinterpret_cast<const char*>(piece.data()), count);
    if (count < piece.size()) return all;
  }
}

}  // namespace paceline
