// Lets the device read the worker's weights where they lie, with no copy on the host.
//
// The trainer's own view of them is private and read-only, and pinning that would copy its pages.
// So each of the worker's buffers is mapped once more, and pinned if it is uploaded a second time.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>

#include "trainer/channel.h"
#include "trainer/device/device.h"
#include "trainer/mapped.h"

namespace paceline::trainer {

class PinnedWeights {
 public:
  explicit PinnedWeights(device::Device& device);
  PinnedWeights(const PinnedWeights&) = delete;
  PinnedWeights& operator=(const PinnedWeights&) = delete;
  ~PinnedWeights();

  // From now on the trainer sees that chunk at `view`.
  void OnMapping(const void* view, const Frame& chunk);
  // Starts to copy as much from the start of `host` as lies in pinned chunks. Returns those bytes.
  size_t Upload(void* device, const void* host, size_t bytes, device::Stream stream);
  // Until the device has read all that.
  void Wait() { read_->Wait(); }

 private:
  struct Chunk {
    ino_t inode = 0;
    uint64_t offset = 0;
    Mapped memory;
    int uploads = 0;
    device::Memory pin;
  };

  device::Device& device_;
  std::unique_ptr<device::Event> read_;
  // By the address of their view. The present one is first.
  std::map<uintptr_t, std::list<Chunk>> chunks_;
};

}  // namespace paceline::trainer
