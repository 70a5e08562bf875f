// Tensor memory, lent rather than copied.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "core/base/types.h"

namespace paceline {

// Bytes that stay at one address for as long as someone holds them.
class Buffer {
 public:
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  [[nodiscard]] virtual std::span<std::byte> bytes() const = 0;
  // The descriptor by which another process can map them, or -1.
  [[nodiscard]] virtual int fd() const { return -1; }
  // Zeroes whole pages of a private buffer, which then take no memory where that is possible.
  virtual void Discard(std::span<std::byte> pages) { std::ranges::fill(pages, std::byte{}); }

 protected:
  Buffer() = default;
};

// Part of a buffer, which it keeps alive.
class Slice {
 public:
  Slice() = default;
  explicit Slice(std::shared_ptr<Buffer> buffer)
      : buffer_(std::move(buffer)), bytes_(buffer_->bytes()) {}

  [[nodiscard]] Slice Sub(size_t offset, size_t size) const {
    Slice part = *this;
    part.bytes_ = bytes_.subspan(offset, size);
    return part;
  }
  // With the same end, and so many bytes, which the buffer must have.
  [[nodiscard]] Slice WidenedTo(size_t size) const {
    return Slice(buffer_).Sub(offset() + bytes_.size() - size, size);
  }
  [[nodiscard]] Slice Floats(Range range) const {
    return Sub(range.begin * sizeof(float), range.bytes());
  }

  // As in Buffer.
  void Discard() const { buffer_->Discard(bytes_); }

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  [[nodiscard]] float* floats() const { return reinterpret_cast<float*>(bytes_.data()); }
  [[nodiscard]] std::string_view text() const {
    return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()};
  }
  [[nodiscard]] size_t size() const { return bytes_.size(); }
  [[nodiscard]] bool empty() const { return bytes_.empty(); }

  [[nodiscard]] const Buffer* buffer() const { return buffer_.get(); }
  [[nodiscard]] size_t offset() const { return bytes_.data() - buffer_->bytes().data(); }
  // Whether another slice of the same buffer exists in this process.
  [[nodiscard]] bool lent() const { return buffer_.use_count() > 1; }

  bool operator==(const Slice& other) const {
    return bytes_.data() == other.bytes_.data() && size() == other.size();
  }

 private:
  std::shared_ptr<Buffer> buffer_;
  std::span<std::byte> bytes_;
};

// Zeroed bytes from the heap, for small or short-lived uses.
Slice HeapSlice(size_t size);
Slice HeapCopy(std::string_view bytes);

}  // namespace paceline
