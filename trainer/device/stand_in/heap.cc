#include "trainer/device/stand_in/heap.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "trainer/device/device.h"

namespace paceline::device::stand_in {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kMostFreed = 1024;

size_t PageBytes() { return sysconf(_SC_PAGESIZE); }
size_t RoundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// An allocation lies at the end of its pages, and one more page follows that nobody may touch.
size_t MappedBytes(size_t bytes) { return RoundUp(bytes, PageBytes()) + PageBytes(); }
size_t Lead(size_t bytes) { return RoundUp(bytes, PageBytes()) - RoundUp(bytes, kAlignment); }

}  // namespace

Heap::Heap(std::string name, uint64_t limit_bytes)
    : name_(std::move(name)), limit_bytes_(limit_bytes) {}

Heap::~Heap() {
  for (const std::span<std::byte> mapping : freed_) munmap(mapping.data(), mapping.size());
}

std::span<std::byte> Heap::Allocate(size_t bytes, const char* purpose) {
  const std::lock_guard lock(mutex_);
  void* mapping = bytes > limit_bytes_ - used_bytes_
                      ? MAP_FAILED
                      : mmap(nullptr, MappedBytes(bytes), PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    throw OutOfMemory("out of memory for " + std::string(purpose) + ": it takes " +
                      std::to_string(bytes) + " bytes of " + name_ + ", where " +
                      std::to_string(used_bytes_) + " are in use. Use a smaller model");
  }
  auto* pages = static_cast<std::byte*>(mapping);
  const size_t usable = MappedBytes(bytes) - PageBytes();
  std::memset(pages, 0xff, usable);
  mprotect(pages + usable, PageBytes(), PROT_NONE);
  used_bytes_ += bytes;
  return {pages + Lead(bytes), bytes};
}

void Heap::Free(std::span<std::byte> memory) {
  const std::span mapping(memory.data() - Lead(memory.size()), MappedBytes(memory.size()));
  mprotect(mapping.data(), mapping.size(), PROT_NONE);
  madvise(mapping.data(), mapping.size(), MADV_DONTNEED);
  const std::lock_guard lock(mutex_);
  used_bytes_ -= memory.size();
  freed_.push_back(mapping);
  if (freed_.size() > kMostFreed) {
    munmap(freed_.front().data(), freed_.front().size());
    freed_.pop_front();
  }
}

uint64_t Heap::used_bytes() {
  const std::lock_guard lock(mutex_);
  return used_bytes_;
}

}  // namespace paceline::device::stand_in
