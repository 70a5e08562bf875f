#include "core/runtime/buffer.h"

namespace paceline {
namespace {

class HeapBuffer final : public Buffer {
 public:
  explicit HeapBuffer(size_t size) : data_(std::make_unique<std::byte[]>(size)), size_(size) {}
  [[nodiscard]] std::span<std::byte> bytes() const override { return {data_.get(), size_}; }

 private:
  std::unique_ptr<std::byte[]> data_;
  size_t size_;
};

}  // namespace

Slice HeapSlice(size_t size) { return Slice(std::make_shared<HeapBuffer>(size)); }

Slice HeapCopy(std::string_view bytes) {
  Slice copy = HeapSlice(bytes.size());
  bytes.copy(reinterpret_cast<char*>(copy.floats()), bytes.size());
  return copy;
}

}  // namespace paceline
