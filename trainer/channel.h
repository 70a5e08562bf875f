// The trainer's end of the link to its worker: frames over a blocking Unix socket.
// Failures are exceptions, which the C functions turn into return values.
#pragma once

#include <cstdint>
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
};

class Channel {
 public:
  // Takes over the socket that the worker left open.
  Channel();

  // The payload is the first `bytes` of the shared `memory`.
  void Send(std::string_view message, int memory = -1, uint64_t bytes = 0);
  Frame Receive();
  // Whether Receive() would not have to wait for the worker.
  [[nodiscard]] bool HasNews() const;
  // The worker's process, or 0.
  [[nodiscard]] pid_t peer() const;

 private:
  void AwaitNews();
  void ReceiveExactly(void* into, size_t size, Fd& descriptor);

  Fd socket_;
  int short_waits_ = 0;
};

}  // namespace paceline::trainer
