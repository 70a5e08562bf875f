#include "core/checkpoint/checked_file.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <string>

#include "core/base/status_macros.h"
#include "core/runtime/work.h"

namespace paceline {
namespace {

constexpr std::string_view kMismatch = "its checksum does not match";

uint64_t Hash(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

absl::Status CheckSize(const File& file, uint64_t size) {
  if (file.size() == size) return absl::OkStatus();
  return Damaged(file.path(), fmt::format("it has {} bytes, not {}", file.size(), size));
}

class CheckedFile final : public ReadOnlyFile {
 public:
  CheckedFile(std::unique_ptr<File> file, uint64_t bytes, uint64_t checksum)
      : file_(std::move(file)), bytes_(bytes), checksum_(checksum) {}

  [[nodiscard]] const std::string& path() const override { return file_->path(); }
  [[nodiscard]] uint64_t size() const override { return bytes_; }
  [[nodiscard]] std::string address() const override { return file_->address(); }

  absl::Status Read(uint64_t offset, std::span<std::byte> out) override {
    if (offset > bytes_ || out.size() > bytes_ - offset) return Damaged(path(), "it is too short");
    if (offset >= last_block_at_ && offset < last_block_at_ + last_block_.size()) {
      const size_t known = std::min(out.size(), last_block_at_ + last_block_.size() - offset);
      std::copy_n(&last_block_[offset - last_block_at_], known, out.begin());
      offset += known;
      out = out.subspan(known);
    }
    if (out.empty()) return absl::OkStatus();

    const uint64_t begin = offset / kCheckedBlockBytes * kCheckedBlockBytes;
    const uint64_t last = (offset + out.size() - 1) / kCheckedBlockBytes * kCheckedBlockBytes;
    const uint64_t size = std::min(last + kCheckedBlockBytes, bytes_) - begin;
    if (size == out.size()) return ReadBlocks(begin, out);
    std::vector<std::byte> blocks(size);
    RETURN_IF_ERROR(ReadBlocks(begin, blocks));
    std::copy_n(&blocks[offset - begin], out.size(), out.begin());
    last_block_.assign(&blocks[last - begin], blocks.data() + size);
    last_block_at_ = last;
    return absl::OkStatus();
  }

 private:
  absl::Status ReadBlocks(uint64_t offset, std::span<std::byte> out) {
    if (checksums_.empty()) {
      std::vector<uint64_t> checksums((file_->size() - bytes_) / sizeof(uint64_t));
      RETURN_IF_ERROR(file_->Read(bytes_, std::as_writable_bytes(std::span(checksums))));
      if (ChecksumOf(checksums) != checksum_) return Damaged(path(), kMismatch);
      checksums_ = std::move(checksums);
    }
    RETURN_IF_ERROR(file_->Read(offset, out));
    for (uint64_t at = 0; at < out.size(); at += kCheckedBlockBytes) {
      const auto block = out.subspan(at, std::min(kCheckedBlockBytes, out.size() - at));
      if (Hash(block) != checksums_[(offset + at) / kCheckedBlockBytes]) {
        return Damaged(path(), kMismatch);
      }
    }
    return absl::OkStatus();
  }

  std::unique_ptr<File> file_;
  uint64_t bytes_;
  uint64_t checksum_;
  std::vector<uint64_t> checksums_;
  // The next read most likely begins in the block where the last one ended.
  std::vector<std::byte> last_block_;
  uint64_t last_block_at_ = 0;
};

}  // namespace

absl::Status Damaged(std::string_view path, std::string_view why) {
  return absl::DataLossError(fmt::format("{} is damaged: {}", path, why));
}

absl::Status CheckedWriter::Append(std::span<const std::byte> bytes) {
  for (std::span rest = bytes; !rest.empty();) {
    std::span block = rest.first(std::min(rest.size(), kCheckedBlockBytes - open_block_.size()));
    rest = rest.subspan(block.size());
    if (block.size() < kCheckedBlockBytes) {
      open_block_.insert(open_block_.end(), block.begin(), block.end());
      block = open_block_;
    }
    if (block.size() < kCheckedBlockBytes) break;
    checksums_.push_back(Hash(block));
    open_block_.clear();
  }
  CountWork(bytes.size());
  return file_->Append(bytes);
}

absl::StatusOr<uint64_t> CheckedWriter::Finish() {
  if (!open_block_.empty()) checksums_.push_back(Hash(open_block_));
  RETURN_IF_ERROR(file_->Append(std::as_bytes(std::span(checksums_))));
  RETURN_IF_ERROR(file_->Sync());
  return ChecksumOf(checksums_);
}

absl::StatusOr<std::shared_ptr<File>> OpenChecked(std::unique_ptr<File> file, uint64_t bytes,
                                                  uint64_t checksum) {
  RETURN_IF_ERROR(CheckSize(*file, CheckedSize(bytes)));
  return std::make_shared<CheckedFile>(std::move(file), bytes, checksum);
}

absl::Status CheckPlain(File& file, uint64_t bytes, uint64_t checksum) {
  RETURN_IF_ERROR(CheckSize(file, bytes));
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  XXH3_64bits_reset(state.get());
  RETURN_IF_ERROR(Stream(file, 0, bytes, [&](std::span<const std::byte> piece) {
    XXH3_64bits_update(state.get(), piece.data(), piece.size());
    return absl::OkStatus();
  }));
  return XXH3_64bits_digest(state.get()) == checksum ? absl::OkStatus()
                                                     : Damaged(file.path(), kMismatch);
}

uint64_t ChecksumOf(std::span<const uint64_t> checksums) { return Hash(std::as_bytes(checksums)); }

}  // namespace paceline
