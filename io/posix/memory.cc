#include "io/posix/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <string>
#include <utility>

#include "io/posix/error.h"

namespace paceline {
namespace {

std::atomic<uint64_t> allocations;
std::atomic<uint64_t> allocated_bytes;

class Mapping final : public Buffer {
 public:
  Mapping(void* address, size_t size, Fd memory, bool ours)
      : bytes_(static_cast<std::byte*>(address), size),
        memory_(std::move(memory)),
        counted_(ours ? size : 0) {
    if (ours) ++allocations;
    allocated_bytes += counted_;
  }
  ~Mapping() override {
    munmap(bytes_.data(), bytes_.size());
    allocated_bytes -= counted_;
  }

  [[nodiscard]] std::span<std::byte> bytes() const override { return bytes_; }
  [[nodiscard]] int fd() const override { return memory_.get(); }

 private:
  std::span<std::byte> bytes_;
  Fd memory_;
  size_t counted_;
};

Slice Allocate(size_t bytes, int flags, Fd memory) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, memory.get(), 0);
  if (address == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot allocate " + std::to_string(bytes) + " bytes for tensors");
  }
  // Where the kernel obliges, this spares most page faults and TLB misses.
  madvise(address, bytes, MADV_HUGEPAGE);
  return Slice(std::make_shared<Mapping>(address, bytes, std::move(memory), /*ours=*/true));
}

}  // namespace

Slice AllocatePrivate(size_t bytes) {
  return bytes == 0 ? Slice() : Allocate(bytes, MAP_PRIVATE | MAP_ANONYMOUS, Fd());
}

Slice AllocateShared(size_t bytes) {
  if (bytes == 0) return {};
  Fd memory(OrThrow(memfd_create("paceline", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create"));
  OrThrow(ftruncate(memory.get(), static_cast<off_t>(bytes)), "ftruncate");
  OrThrow(fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW), "sealing shared memory");
  return Allocate(bytes, MAP_SHARED, std::move(memory));
}

absl::StatusOr<Slice> MapShared(Fd memory) {
  const int seals = fcntl(memory.get(), F_GET_SEALS);
  struct stat file {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(memory.get(), &file) < 0) {
    return absl::InvalidArgumentError("a descriptor is not sealed shared memory");
  }
  void* address = mmap(nullptr, file.st_size, PROT_READ, MAP_SHARED, memory.get(), 0);
  if (address == MAP_FAILED) return SystemError("map", "shared memory");
  return Slice(std::make_shared<Mapping>(address, file.st_size, std::move(memory), /*ours=*/false));
}

uint64_t MemoryLimit() {
  uint64_t limit = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (uint64_t bytes = 0; std::ifstream(path) >> bytes) limit = std::min(limit, bytes);
  }
  const char* told = std::getenv(kMemoryLimitVariable);
  const uint64_t bytes = told != nullptr ? std::strtoull(told, nullptr, 10) : 0;
  return bytes > 0 ? std::min(limit, bytes) : limit;
}

MemoryUse TensorMemoryUse() { return {allocations, allocated_bytes}; }

}  // namespace paceline
