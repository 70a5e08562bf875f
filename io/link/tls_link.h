// A link over TCP and TLS. Payloads are decrypted into their final place.
#pragma once

#include <optional>

#include "io/link/link.h"
#include "io/posix/event_loop.h"
#include "io/posix/fd.h"
#include "io/tls/session.h"

namespace paceline {

class TlsLink final : public Link {
 public:
  // The session is that socket's, which may still be connecting.
  TlsLink(Owner& owner, LinkId id, EventLoop& loop, Fd socket, TlsSession session);

  [[nodiscard]] bool flushed() const override;

 private:
  void Flush() override;
  void Disconnect() override;

  void Receive();
  // Each returns how many bytes it moved.
  size_t ReadOnce(bool from_socket);
  size_t WriteOnce();

  Fd socket_;
  TlsSession session_;
  std::optional<Watch> watch_;
};

}  // namespace paceline
