#include "trainer/gpu/staging.h"

#include <algorithm>
#include <cstring>

#include "trainer/guard.h"

namespace paceline::trainer {

Staging::~Staging() {
  for (const Piece& piece : pieces_) Outwait(piece.moved.get());
}

void Staging::Allocate() {
  for (size_t turn = 0; turn < pieces_.size(); ++turn) Take(turn);
}

void Staging::Upload(void* device, const void* host, size_t bytes, device::Stream stream) {
  for (size_t at = 0; at < bytes; at += kPieceBytes) {
    const size_t size = std::min(kPieceBytes, bytes - at);
    const Piece& piece = Take(turns_++);
    std::memcpy(piece.memory.get(), static_cast<const std::byte*>(host) + at, size);
    device_.Copy(static_cast<std::byte*>(device) + at, piece.memory.get(), size, stream);
    piece.moved->Record(stream);
  }
}

void Staging::Download(void* host, const void* device, size_t bytes, device::Stream stream) {
  const size_t count = (bytes + kPieceBytes - 1) / kPieceBytes;
  const auto size_of = [&](size_t i) { return std::min(kPieceBytes, bytes - i * kPieceBytes); };
  for (size_t asked = 0, landed = 0; landed < count; ++landed) {
    for (; asked < std::min(count, landed + pieces_.size()); ++asked) {
      const Piece& piece = Take(turns_ + asked);
      device_.Copy(piece.memory.get(), static_cast<const std::byte*>(device) + asked * kPieceBytes,
                   size_of(asked), stream);
      piece.moved->Record(stream);
    }
    std::memcpy(static_cast<std::byte*>(host) + landed * kPieceBytes,
                Take(turns_ + landed).memory.get(), size_of(landed));
  }
  turns_ += count;
}

Staging::Piece& Staging::Take(size_t turn) {
  Piece& piece = pieces_.at(turn % pieces_.size());
  if (!piece.moved) {
    piece = {device_.AllocatePinned(kPieceBytes, "copies to and from the GPU"),
             device_.MakeEvent()};
  }
  piece.moved->Wait();
  return piece;
}

void Outwait(device::Event* event) noexcept {
  if (event != nullptr) Guarded([&] { event->Wait(); });
}

}  // namespace paceline::trainer
