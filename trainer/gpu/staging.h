// Copies between a device and ordinary memory, through a few pinned pieces in turn. The processor
// fills or empties one while the device moves another.
#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "trainer/device/device.h"

namespace paceline::trainer {

class Staging {
 public:
  static constexpr size_t kPieceBytes = 4 << 20;

  explicit Staging(device::Device& device) : device_(device) {}
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  // Makes its pieces now, and not when they are first used.
  void Allocate();
  // Each is done with the host's memory when it returns.
  void Upload(void* device, const void* host, size_t bytes, device::Stream stream);
  void Download(void* host, const void* device, size_t bytes, device::Stream stream);

 private:
  struct Piece {
    device::Memory memory;
    std::unique_ptr<device::Event> moved;
  };

  // Waits until the device is done with it.
  Piece& Take(size_t turn);

  device::Device& device_;
  std::array<Piece, 3> pieces_;
  size_t turns_ = 0;
};

// For destructors, which must not free what the device still uses, and have nobody to tell.
void Outwait(device::Event* event) noexcept;

}  // namespace paceline::trainer
