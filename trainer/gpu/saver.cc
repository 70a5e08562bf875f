#include "trainer/gpu/saver.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <utility>

#include "trainer/guard.h"
#include "trainer/wire.h"

namespace paceline::trainer {

Saver::Saver(device::Device& device, Channel& channel)
    : channel_(channel),
      stream_(device.MakeStream()),
      captured_(device.MakeEvent()),
      staging_(device) {
  staging_.Allocate();
}

void Saver::Add(void* host, const void* device, size_t bytes) {
  next_.copies.push_back({host, device, bytes});
}

void Saver::Prepare(PayloadBuffer room, uint64_t bytes, device::Stream stream) {
  const auto fits = [&](const Copy& copy) {
    const uint64_t offset =
        reinterpret_cast<uintptr_t>(copy.host) - reinterpret_cast<uintptr_t>(room.data());
    return offset <= bytes && copy.bytes <= bytes - offset;
  };
  Require(std::ranges::all_of(next_.copies, fits), "a late download must go to what is saved");
  Wait();
  captured_->Record(stream);
  captured_->HoldUp(stream_);
  next_.room = std::move(room);
  next_.bytes = bytes;
}

void Saver::Start() {
  finishing_ = std::async(std::launch::async, &Saver::Finish, this, std::exchange(next_, {}));
}

bool Saver::busy() const {
  return finishing_.valid() &&
         finishing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

void Saver::Wait() {
  if (finishing_.valid()) finishing_.get();
}

// The program may be waiting for a task, so it is the worker that hears of a failure.
void Saver::Finish(Save save) {
  const int failed = Guarded([&] {
    for (const Copy& copy : save.copies) {
      staging_.Download(copy.host, copy.device, copy.bytes, stream_);
    }
    save.room.HandOver();
  });
  if (failed != 0) std::fprintf(stderr, "paceline: a save has failed: %s\n", last_error.c_str());
  Guarded([&] { channel_.Send(EncodeLateSave(), save.room.fd(), failed != 0 ? 0 : save.bytes); });
}

}  // namespace paceline::trainer
