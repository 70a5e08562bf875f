// A file any part of which can be checked by itself, so that nobody reads more than they need.
//
// Its bytes are followed by the XXH3-64 of each block of them. The file's *checksum* is the XXH3-64
// of that list.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "core/checkpoint/file_system.h"

namespace paceline {

inline constexpr uint64_t kCheckedBlockBytes = 64 << 10;

// The size of the file for so many bytes.
constexpr uint64_t CheckedSize(uint64_t bytes) {
  return bytes + (bytes + kCheckedBlockBytes - 1) / kCheckedBlockBytes * sizeof(uint64_t);
}

absl::Status Damaged(std::string_view path, std::string_view why);

class CheckedWriter {
 public:
  explicit CheckedWriter(std::unique_ptr<File> file) : file_(std::move(file)) {}

  absl::Status Append(std::span<const std::byte> bytes);
  // Returns the checksum. Durable on return.
  absl::StatusOr<uint64_t> Finish();

 private:
  std::unique_ptr<File> file_;
  std::vector<std::byte> open_block_;
  std::vector<uint64_t> checksums_;
};

// Reads nothing yet. Each of its reads checks the blocks that it touches, and fails with DataLoss
// for damage.
absl::StatusOr<std::shared_ptr<File>> OpenChecked(std::unique_ptr<File> file, uint64_t bytes,
                                                  uint64_t checksum);

// For a file of nothing but its bytes, whose checksum is the XXH3-64 of them all. Reads it whole.
absl::Status CheckPlain(File& file, uint64_t bytes, uint64_t checksum);

// Of a list of checksums.
uint64_t ChecksumOf(std::span<const uint64_t> checksums);

}  // namespace paceline
