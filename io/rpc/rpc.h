// A process's gRPC: its server, with health and reflection, and links carried by streams.
//
// gRPC's own threads only report that an operation has ended. Whatever follows from that happens on
// the event loop, where all calls to this class belong.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "io/link/link.h"
#include "io/posix/event_loop.h"
#include "io/posix/socket.h"
#include "io/rpc/tls.h"
#include "io/token.h"

namespace grpc {
class Channel;
class ServerContext;
class Service;
class Status;
}  // namespace grpc

namespace paceline {

class Rpc {
 public:
  using LinkMaker = std::function<std::unique_ptr<Link>(Link::Owner&, LinkId)>;

  struct Options {
    Address address;
    bool reuse_port = false;
    Tls tls;
    std::vector<grpc::Service*> services;  // Synchronous ones, which must outlive the server.
    // Gets each link that a holder of the token opens.
    std::function<void(const LinkMaker&)> on_link;
  };

  static absl::StatusOr<std::unique_ptr<Rpc>> Start(EventLoop& loop, Token token, Options options);
  // All its links must be gone.
  virtual ~Rpc() = default;

  [[nodiscard]] virtual uint16_t port() const = 0;
  virtual LinkMaker Dial(const std::string& address) = 0;
};

// A channel with a connection of its own, which looks the name up afresh.
std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address, const Tls& tls);

// UNAUTHENTICATED unless the call carries the token.
grpc::Status Authenticate(const grpc::ServerContext& context, const Token& token);

}  // namespace paceline
