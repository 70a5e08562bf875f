// Work whose cost grows with the model counts its bytes as it goes, on whichever thread it runs.
//
// That count is how a process tells slow work from work that is stuck. In the simulator it is what
// makes work take time, and what shows up any that has been left on an event loop.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include "core/base/types.h"

namespace paceline {

// While one lives, its thread's work is added to `bytes`, which other threads may read.
class ScopedWorkCount {
 public:
  explicit ScopedWorkCount(std::atomic<uint64_t>& bytes) : outer_(std::exchange(current, &bytes)) {}
  ScopedWorkCount(const ScopedWorkCount&) = delete;
  ScopedWorkCount& operator=(const ScopedWorkCount&) = delete;
  ~ScopedWorkCount() { current = outer_; }

 private:
  friend void CountWork(uint64_t bytes);

  static inline thread_local std::atomic<uint64_t>* current = nullptr;
  std::atomic<uint64_t>* outer_;
};

inline void CountWork(uint64_t bytes) {
  if (std::atomic<uint64_t>* count = ScopedWorkCount::current) {
    count->fetch_add(bytes, std::memory_order_relaxed);
  }
}

// Short enough to show progress on a starved machine, and long enough for memcpy to skip the cache.
inline constexpr uint64_t kStrideBytes = 32 << 20;

// Calls visit(stride) for consecutive parts of `floats`, and counts each.
void ForEachStride(Range floats, const auto& visit) {
  for (uint64_t begin = floats.begin; begin < floats.end;) {
    const Range stride{begin, std::min(floats.end, begin + kStrideBytes / sizeof(float))};
    visit(stride);
    CountWork(stride.bytes());
    begin = stride.end;
  }
}

// A memcpy that counts.
inline void CopyBytes(std::span<const std::byte> from, std::byte* to) {
  for (size_t done = 0; done < from.size(); done += kStrideBytes) {
    const size_t bytes = std::min(from.size() - done, kStrideBytes);
    std::memcpy(to + done, from.data() + done, bytes);
    CountWork(bytes);
  }
}

}  // namespace paceline
