// What reductions need on their device, apart from their operands. One communicator after another
// uses it. Between two reductions its stream is idle, so all its memory may be written or replaced.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "core/base/types.h"
#include "kernels/gpu/launches.h"
#include "trainer/device/collective/blocks.h"
#include "trainer/device/collective/tables.h"
#include "trainer/device/device.h"

namespace paceline::device {

// Memory that is kept, and replaced when it is too small.
class Room {
 public:
  using Allocator = Memory (Device::*)(size_t, const char*);

  Room(Device& device, Allocator allocator, const char* purpose)
      : device_(device), allocator_(allocator), purpose_(purpose) {}

  template <typename T>
  T* For(size_t count) {
    return static_cast<T*>(ForBytes(count * sizeof(T)));
  }

 private:
  void* ForBytes(size_t bytes);

  Device& device_;
  Allocator allocator_;
  const char* purpose_;
  Memory memory_;
  size_t bytes_ = 0;
};

class Workspace {
 public:
  Workspace(Device& device, std::span<const Range> tensors);

  // Those of the blocks, on the device.
  [[nodiscard]] const kernels::gpu::Segment* segments() const {
    return static_cast<const kernels::gpu::Segment*>(segments_.get());
  }
  // Waits until the stream is idle.
  void Drain() const;

  const Blocks blocks;
  const Stream stream;
  const std::unique_ptr<Event> progress;  // Of the stream.
  const std::unique_ptr<Event> callers;   // What the next reduction is to wait for.
  const std::unique_ptr<Event> preview;   // What a user of the last preview is to wait for.
  Tables tables;
  Room scratch;
  // For what the host sends or reads itself: weights and squares.
  Room numbers;
  Room pinned_numbers;
  Room pinned_weights;  // Of a preview.

 private:
  Memory segments_;
};

}  // namespace paceline::device
