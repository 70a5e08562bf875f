#include "trainer/device/collective/workspace.h"

#include <algorithm>

namespace paceline::device {
namespace {

constexpr const char* kTables = "the all-reduce's tables";

}  // namespace

void* Room::ForBytes(size_t bytes) {
  if (bytes > bytes_) {
    bytes_ = 0;
    memory_.reset();
    memory_ = (device_.*allocator_)(bytes, purpose_);
    bytes_ = bytes;
  }
  return memory_.get();
}

Workspace::Workspace(Device& device, std::span<const Range> tensors)
    : blocks(tensors),
      stream(device.MakeStream()),
      progress(device.MakeEvent()),
      callers(device.MakeEvent()),
      preview(device.MakeEvent()),
      tables(device),
      scratch(device, &Device::Allocate, "the gradients that an all-reduce exchanges"),
      numbers(device, &Device::Allocate, kTables),
      pinned_numbers(device, &Device::AllocatePinned, kTables),
      pinned_weights(device, &Device::AllocatePinned, kTables) {
  const std::span<const kernels::gpu::Segment> all = blocks.segments();
  if (all.empty()) return;
  segments_ = device.Allocate(all.size_bytes(), kTables);
  auto* pinned = pinned_numbers.For<kernels::gpu::Segment>(all.size());
  std::ranges::copy(all, pinned);
  device.Copy(segments_.get(), pinned, all.size_bytes(), stream);
  Drain();
}

void Workspace::Drain() const {
  progress->Record(stream);
  progress->Wait();
}

}  // namespace paceline::device
