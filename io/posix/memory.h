// Tensor memory from the kernel. Any thread may call these.
//
// Shared memory is a memfd whose descriptor is passed along. So it has no name to leak, needs no
// room in /dev/shm, and outlives its owner for exactly as long as someone still maps it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "core/runtime/buffer.h"
#include "io/posix/fd.h"

namespace paceline {

// Zeroed. They throw std::system_error if the kernel has no room.
Slice AllocatePrivate(size_t bytes);
Slice AllocateShared(size_t bytes);

// Maps another process's shared memory, read-only. Refuses any that could shrink under us.
absl::StatusOr<Slice> MapShared(Fd memory);

struct MemoryUse {
  uint64_t allocations = 0;  // Ever.
  uint64_t bytes = 0;        // Now, without what was only mapped.
};
MemoryUse TensorMemoryUse();

// In bytes. The operator sets it, since a container cannot always see its own cgroup.
inline constexpr const char* kMemoryLimitVariable = "PACELINE_MEMORY_LIMIT";

// Of the container that this process is in, or else of the machine.
uint64_t MemoryLimit();
// How many processes the kernel has ever killed there for lack of memory.
uint64_t OutOfMemoryKills();

}  // namespace paceline
