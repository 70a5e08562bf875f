// Finishes a save while the steps go on: a thread copies from the device, on a stream of its own,
// and then gives the worker all that has been saved.
#pragma once

#include <cstddef>
#include <cstdint>
#include <future>
#include <memory>
#include <vector>

#include "trainer/channel.h"
#include "trainer/gpu/staging.h"
#include "trainer/mapped.h"

namespace paceline::trainer {

class Saver {
 public:
  // All that it needs of the device is made here, since that may wait for a dead peer later.
  Saver(device::Device& device, Channel& channel);

  void Add(void* host, const void* device, size_t bytes);
  // Takes the room that those copies go to. They will follow what is on `stream` now.
  void Prepare(PayloadBuffer room, uint64_t bytes, device::Stream stream);
  [[nodiscard]] bool prepared() const { return next_.bytes > 0; }
  // Needs prepared(). Call it once the worker has been told of the capture.
  void Start();

  // Whether it still reads the device's memory.
  [[nodiscard]] bool busy() const;
  void Wait();

 private:
  struct Copy {
    void* host;
    const void* device;
    size_t bytes;
  };
  struct Save {
    std::vector<Copy> copies;
    PayloadBuffer room;
    uint64_t bytes = 0;
  };

  void Finish(Save save);

  Channel& channel_;
  device::Stream stream_;
  std::unique_ptr<device::Event> captured_;
  Staging staging_;
  Save next_;
  std::future<void> finishing_;  // Last, since its thread uses the rest.
};

}  // namespace paceline::trainer
