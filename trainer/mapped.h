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
// Tells one frame's memory from another's.
ino_t InodeOf(const Frame& frame);

// For what the trainer sends as a payload. The worker has read that by the time of the next task.
class Parcels {
 public:
  // At least that many bytes, with any content.
  std::byte* Room(size_t bytes);
  // Gives its pages back.
  void Release();
  [[nodiscard]] int fd() const { return memory_.get(); }

 private:
  Fd memory_;
  Mapped mapped_;
};

}  // namespace paceline::trainer
