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
#include "io/tls/encryption.h"
#include "io/token.h"

namespace grpc {
class Channel;
class ServerContext;
class Service;
class Status;
}  // namespace grpc

namespace paceline {

// gRPC 1.51 has no setting for the least version of TLS. But given only this cipher for TLS 1.2,
// which needs a key that was shared beforehand, it can agree on nothing but 1.3. It reads the
// variable from the environment, so set that before any thread starts.
inline constexpr const char* kGrpcCiphersVariable = "GRPC_SSL_CIPHER_SUITES";
inline constexpr const char* kNoCipherBeforeTls13 = "PSK-AES256-GCM-SHA384";

class Rpc {
 public:
  using LinkMaker = std::function<std::unique_ptr<Link>(Link::Owner&, LinkId)>;

  struct Options {
    Address address;
    bool reuse_port = false;
    std::vector<grpc::Service*> services;  // Synchronous ones, which must outlive the server.
    // Gets each link that a holder of the token opens.
    std::function<void(const LinkMaker&)> on_link;
  };

  // `encryption` must outlive it.
  static absl::StatusOr<std::unique_ptr<Rpc>> Start(EventLoop& loop, Token token,
                                                    const Encryption& encryption, Options options);
  // All its links must be gone.
  virtual ~Rpc() = default;

  [[nodiscard]] virtual uint16_t port() const = 0;
  virtual LinkMaker Dial(const std::string& address) = 0;
};

// A channel with a connection of its own, which looks the name up afresh. Without keys it is plain.
std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address, const TlsKeys* keys);
std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const Encryption& encryption);
// The error of a call on such a channel, with advice if the handshake failed.
absl::Status ErrorOf(const grpc::Status& status, const TlsKeys& keys);

// UNAUTHENTICATED unless the call carries the token.
grpc::Status Authenticate(const grpc::ServerContext& context, const Token& token);

}  // namespace paceline
