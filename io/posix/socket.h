// Opening sockets. All are non-blocking and close on exec.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "io/posix/fd.h"

namespace paceline {

struct Address {
  std::string host;
  uint16_t port = 0;

  // "host:port", or "[::1]:port".
  static absl::StatusOr<Address> Parse(std::string_view text);
  [[nodiscard]] std::string ToString() const;
};

std::string Hostname();
bool IsIpAddress(const std::string& host);
// By its spelling alone: "localhost", or an address of the loopback interface.
bool IsLoopback(std::string_view host);
// `host` itself, except that "::" stands for IPv4's addresses alone where the kernel has no IPv6.
std::string HostToListenOn(const std::string& host);

// With `reuse_port`, it may take one that ReservePort() holds. On "::" it takes IPv4 too.
absl::StatusOr<Fd> ListenTcp(const Address& address, bool reuse_port = false);
// Holds a free port without listening on it, for others to bind with SO_REUSEPORT. So a process
// can die and come back at its address without anybody taking the port in between.
absl::StatusOr<Fd> ReservePort(const std::string& host);
uint16_t PortOf(const Fd& socket);
bool PeerIsOnLoopback(const Fd& socket);

// Returns while the connection is still being made.
absl::StatusOr<Fd> ConnectTcp(const Address& address);
// Turns Nagle's algorithm off.
void SendAtOnce(const Fd& socket);
// Likewise, and gives up within seconds on a host that has gone.
void TuneTcp(const Fd& socket);

// Abstract Unix sockets, which reach exactly the processes of one network namespace.
absl::StatusOr<Fd> ListenLocal(std::string_view name);
// Fails if the listener is another user's, since anybody can take a name that has come free.
absl::StatusOr<Fd> ConnectLocal(std::string_view name);

// Of `type`, such as SOCK_STREAM. The second end, which is for a child, blocks.
std::pair<Fd, Fd> SocketPair(int type);

}  // namespace paceline
