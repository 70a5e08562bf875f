// Which buckets of a micro-batch's gradient the backward pass has finished. The trainer's thread
// tells it, and the communicator's asks.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/base/types.h"
#include "trainer/device/collective/blocks.h"
#include "trainer/device/collective/schedule.h"
#include "trainer/device/device.h"

namespace paceline::device {

class ReadyBuckets {
 public:
  ReadyBuckets(Device& device, const Blocks& blocks, const Buckets& buckets);

  // No bucket waits for the `absent` tensors.
  void Begin(std::span<const uint64_t> absent);
  // These tensors' gradients are whole after all that is now on `stream`.
  void Add(std::span<const uint32_t> tensors, Stream stream);
  // No more will come.
  void Finish(Stream stream);

  // If the bucket is ready, has `stream` wait for it.
  bool HoldUp(uint32_t bucket, Stream stream) { return buckets_[bucket].HoldUp(stream); }
  // The same for all that was on the stream of the first Finish().
  bool HoldUpUntilFinished(Stream stream) { return finish_.HoldUp(stream); }
  // The buckets as they became ready last time, or else from the model's end to its start.
  [[nodiscard]] const std::vector<uint32_t>& order() const { return order_; }

 private:
  struct Bucket {
    void MarkReady(Stream stream);
    bool HoldUp(Stream stream);

    uint32_t missing = 0;  // Tensors.
    std::unique_ptr<Event> whole;
    std::atomic<bool> is_ready = false;
  };

  void MarkReady(Stream stream);

  std::vector<Range> buckets_of_;  // By tensor.
  std::vector<Bucket> buckets_;
  Bucket finish_;
  std::vector<bool> awaited_;  // By tensor.
  std::vector<uint32_t> order_;
  std::vector<uint32_t> next_order_;
};

}  // namespace paceline::device
