#include "trainer/gpu/sketcher.h"

#include <algorithm>

#include "core/base/random.h"
#include "kernels/gpu/launches.h"
#include "trainer/device/collective/blocks.h"

namespace paceline::trainer {

using kernels::gpu::Sketch;

// The kernel reads and writes pinned memory, since it uses each byte of it once.
Sketcher::Sketcher(device::Device& device, std::span<const Range> tensors)
    : device_(device), stream_(device.MakeStream()), done_(device.MakeEvent()) {
  const device::Blocks blocks(tensors);
  const char* purpose = "a gradient's fingerprint";
  count_ = blocks.segments().size();
  segments_ = device.AllocatePinned(blocks.segments().size_bytes(), purpose);
  parts_ = device.AllocatePinned(count_ * Sketch::kParts * sizeof(Sketch::Part), purpose);
  std::ranges::copy(blocks.segments(), static_cast<kernels::gpu::Segment*>(segments_.get()));
}

void Sketcher::Add(const float* flat, const uint8_t* absent, Fingerprinter& fingerprinter) {
  const std::span segments(static_cast<const kernels::gpu::Segment*>(segments_.get()), count_);
  auto* parts = static_cast<Sketch::Part*>(parts_.get());
  device_.Run(Sketch{segments.data(), count_, flat, parts}, stream_);
  done_->Record(stream_);
  done_->Wait();

  for (size_t i = 0; i < segments.size(); ++i) {
    const uint32_t tensor = segments[i].tensor;
    if (absent != nullptr && absent[tensor] != 0) continue;
    Fingerprinter::Sketch sketch;
    auto* lane = sketch.signed_sums.begin();
    for (const Sketch::Part& part : std::span(parts + i * Sketch::kParts, Sketch::kParts)) {
      lane = std::ranges::copy(part.signed_sums, lane).out;
      sketch.squares += part.squares;
      sketch.checksum += part.checksum;
    }
    fingerprinter.AddSketch(tensor, Draw(tensor, segments[i].begin), sketch);
  }
}

}  // namespace paceline::trainer
