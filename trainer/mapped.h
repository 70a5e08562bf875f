// Memory that a trainer maps. Failures are exceptions.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "trainer/channel.h"

namespace paceline::trainer {

float* Map(void* at, size_t bytes, int protection, int flags, int fd, uint64_t offset);

struct Unmap {
  size_t bytes = 0;
  void operator()(float* address) const;
};
using Mapped = std::unique_ptr<float, Unmap>;

Mapped MapPayload(const Frame& frame, int protection);
// Identifies a frame's shared memory, so that each buffer is mapped only once.
ino_t InodeOf(const Frame& frame);

// Shared memory for the payloads that the trainer sends. The worker has read each by the time of
// the next task, so one buffer serves all.
class PayloadBuffer {
 public:
  // Returns room for at least `bytes`, with any content.
  std::byte* Reserve(size_t bytes);
  // Marks the buffer as its receiver's, who then frees it. Nothing may be written to it afterwards.
  void HandOver();
  [[nodiscard]] const std::byte* data() const {
    return reinterpret_cast<std::byte*>(mapped_.get());
  }
  [[nodiscard]] int fd() const { return memory_.get(); }

 private:
  Fd memory_;
  Mapped mapped_;
};

}  // namespace paceline::trainer
