// The trainer's end of the link to its worker: frames over a blocking Unix socket.
// Failures are exceptions, which the C functions turn into return values.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <string_view>

#include "io/posix/fd.h"

namespace paceline::trainer {

// Names the descriptor of that socket.
inline constexpr const char* kSocketVariable = "PACELINE_WORKER_FD";

struct Frame {
  std::string message;
  // The payload, if any: always in shared memory.
  Fd memory;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  uint64_t cancellations = 0;  // That the worker had sent before it.
};

class Channel {
 public:
  // Takes over the socket that the worker left open.
  Channel();

  // The payload is the first `bytes` of the shared `memory`. Any thread may call it.
  void Send(std::string_view message, int memory = -1, uint64_t bytes = 0);
  // It passes over cancellations.
  Frame Receive();
  // How many the worker has sent so far. It does not wait for more, and any thread may call it, so
  // one is noticed while the program's own thread is stuck behind the device.
  uint64_t CountCancellations();
  // The worker's process, or 0.
  [[nodiscard]] pid_t peer() const;

 private:
  void AwaitNews();
  void ReadFrame();
  void ReceiveExactly(void* into, size_t size, Fd& descriptor);

  Fd socket_;
  std::atomic<uint64_t> cancellations_ = 0;
  std::mutex sending_;
  std::mutex reading_;  // Guards the rest.
  std::deque<Frame> frames_;
  int short_waits_ = 0;
};

}  // namespace paceline::trainer
