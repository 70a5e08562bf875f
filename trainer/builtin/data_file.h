// A user's data file, gzipped or not, within limits on its size.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

struct z_stream_s;  // NOLINT(readability-identifier-naming): zlib's name.

namespace paceline {

// Of a file, and of its content once unpacked.
inline constexpr uint64_t kMaxDataBytes = uint64_t{1} << 31;

// A gzipped file may unpack to this many times its size, or to the allowance if that is more.
inline constexpr uint64_t kMaxGzipRatio = 100;
inline constexpr uint64_t kGzipAllowanceBytes = uint64_t{64} << 20;

constexpr uint64_t MaxUnpackedBytes(uint64_t file_bytes) {
  return std::clamp(kMaxGzipRatio * file_bytes, kGzipAllowanceBytes, kMaxDataBytes);
}

absl::Status BadFile(const std::string& path, std::string_view cause);

// The file's bytes as they are stored. Errors name it.
absl::StatusOr<std::vector<uint8_t>> ReadDataFile(const std::string& path);

// A file's content, unpacked no further than it is read. Errors do not name the file.
class FileContent {
 public:
  explicit FileContent(std::span<const uint8_t> file);
  ~FileContent();
  FileContent(const FileContent&) = delete;
  FileContent& operator=(const FileContent&) = delete;

  bool gzipped() const { return gzipped_; }

  // Returns how many bytes it wrote: fewer than asked only at the end.
  absl::StatusOr<size_t> Read(std::span<uint8_t> out);

 private:
  absl::StatusOr<size_t> Inflate(std::span<uint8_t> out);
  absl::Status InflateError(int result) const;

  std::span<const uint8_t> rest_;
  bool gzipped_;
  bool member_ended_ = false;
  std::unique_ptr<z_stream_s> stream_;
};

// All of that content.
absl::StatusOr<std::string> Unpack(std::span<const uint8_t> file);

}  // namespace paceline
