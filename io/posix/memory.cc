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
#include <system_error>
#include <thread>
#include <utility>

#include "io/posix/error.h"

namespace paceline {
namespace {

std::atomic<uint64_t> allocations;
std::atomic<uint64_t> allocated_bytes;

// Giving pages back takes as long as they are many, and holds up every other thread's mapping of
// memory. So a large mapping goes a piece at a time, on a thread of its own.
constexpr size_t kBytesUnmappedAtOnce = 32 << 20;

void Unmap(std::span<std::byte> bytes, Fd /*memory*/) {
  for (size_t done = 0; done < bytes.size(); done += kBytesUnmappedAtOnce) {
    munmap(&bytes[done], std::min(bytes.size() - done, kBytesUnmappedAtOnce));
  }
}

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
    allocated_bytes -= counted_;
    try {
      if (bytes_.size() > kBytesUnmappedAtOnce) {
        std::thread(Unmap, bytes_, std::move(memory_)).detach();
        return;
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): no thread is to be had.
    }
    Unmap(bytes_, std::move(memory_));
  }

  [[nodiscard]] std::span<std::byte> bytes() const override { return bytes_; }
  [[nodiscard]] int fd() const override { return memory_.get(); }
  void Discard(std::span<std::byte> pages) override {
    const int advice = memory_.valid() ? MADV_REMOVE : MADV_DONTNEED;
    if (madvise(pages.data(), pages.size(), advice) < 0) Buffer::Discard(pages);
  }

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
  // Or starting a trainer would copy the page tables, and make the next write to each page fault.
  madvise(address, bytes, MADV_DONTFORK);
  return Slice(std::make_shared<Mapping>(address, bytes, std::move(memory), /*ours=*/true));
}

uint64_t MachineMemory() {
  return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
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
  uint64_t limit = MachineMemory();
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (uint64_t bytes = 0; std::ifstream(path) >> bytes) limit = std::min(limit, bytes);
  }
  const char* told = std::getenv(kMemoryLimitVariable);
  const uint64_t bytes = told != nullptr ? std::strtoull(told, nullptr, 10) : 0;
  return bytes > 0 ? std::min(limit, bytes) : limit;
}

uint64_t OutOfMemoryKills() {
  // A container's own cgroup, of either version, is at the root of what it sees.
  const bool limited = MemoryLimit() < MachineMemory();
  for (const char* path : {"/sys/fs/cgroup/memory.events",
                           limited ? "/sys/fs/cgroup/memory/memory.oom_control" : "/proc/vmstat"}) {
    std::ifstream counts(path);
    std::string name;
    for (uint64_t count = 0; counts >> name >> count;) {
      if (name == "oom_kill") return count;
    }
  }
  return 0;
}

MemoryUse TensorMemoryUse() { return {allocations, allocated_bytes}; }

}  // namespace paceline
