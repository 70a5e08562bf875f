// A link over a socket. Over TCP, payloads are copied between the socket and their final place.
// Over a Unix socket they are not copied at all: the receiver maps the sender's memory.
#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <optional>

#include "io/link/link.h"
#include "io/posix/event_loop.h"
#include "io/posix/fd.h"

namespace paceline {

class SocketLink final : public Link {
 public:
  // The socket must not block, and may still be connecting.
  SocketLink(Owner& owner, LinkId id, Medium medium, EventLoop& loop, Fd socket);

  void Drain() override;

 private:
  void Flush() override;
  void Disconnect() override;
  absl::StatusOr<Slice> TakeSharedMemory() override;

  // Each returns whether another call may move more bytes.
  bool ReadOnce();
  bool WriteOnce();

  Fd socket_;
  std::optional<Watch> watch_;
  std::deque<Fd> descriptors_;
  std::map<ino_t, Slice> mapped_;  // A peer sends the same few buffers at every step.
};

}  // namespace paceline
