// Fingerprints a gradient on its device, so that a check moves under 1% of it to the host.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "core/base/types.h"
#include "core/model/fingerprint.h"
#include "trainer/device/device.h"

namespace paceline::trainer {

class Sketcher {
 public:
  // `tensors` are where each declared tensor lies in a flat array: empty unless it is resident.
  Sketcher(device::Device& device, std::span<const Range> tensors);

  // All work on the flat array must be over. `absent` is null, or has a flag for each tensor.
  void Add(const float* flat, const uint8_t* absent, Fingerprinter& fingerprinter);

 private:
  device::Device& device_;
  device::Stream stream_;
  std::unique_ptr<device::Event> done_;
  uint64_t count_ = 0;  // Of segments.
  device::Memory segments_;
  device::Memory parts_;
};

}  // namespace paceline::trainer
