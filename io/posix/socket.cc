#include "io/posix/socket.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <charconv>
#include <cstddef>
#include <memory>

#include "core/base/status_macros.h"
#include "io/posix/error.h"

namespace paceline {
namespace {

constexpr int kStream = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr int kKeepaliveSeconds = 2;
constexpr int kGiveUpMilliseconds = 15'000;
// Two retries are three seconds. After that a fresh attempt notices a healed network sooner.
constexpr int kConnectRetries = 2;

using AddressInfo = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<AddressInfo> Resolve(const Address& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (error != 0) {
    return absl::UnavailableError(
        fmt::format("cannot resolve {}: {}", address.host, gai_strerror(error)));
  }
  return AddressInfo(found, freeaddrinfo);
}

void SetOption(const Fd& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

absl::StatusOr<Fd> Bind(const Address& address, int reuse) {
  ASSIGN_OR_RETURN(const AddressInfo info, Resolve(address));
  Fd socket(::socket(info->ai_family, kStream, 0));
  // Without the option at first, or the kernel may pick a port that another launcher holds.
  if (address.port != 0) SetOption(socket, SOL_SOCKET, reuse, 1);
  if (info->ai_family == AF_INET6) SetOption(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (!socket.valid() || bind(socket.get(), info->ai_addr, info->ai_addrlen) < 0) {
    return SystemError("listen on", address.ToString());
  }
  SetOption(socket, SOL_SOCKET, reuse, 1);
  return socket;
}

bool IsLoopbackAddress(const in_addr& address) {
  return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool IsLoopbackAddress(const in6_addr& address) {
  return IN6_IS_ADDR_LOOPBACK(&address) ||
         (IN6_IS_ADDR_V4MAPPED(&address) && IsLoopbackAddress(in_addr{address.s6_addr32[3]}));
}

struct LocalAddress {
  explicit LocalAddress(std::string_view name)
      : size(offsetof(sockaddr_un, sun_path) + 1 +
             name.copy(&address.sun_path[1], sizeof address.sun_path - 1)) {}
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t size;
};

}  // namespace

absl::StatusOr<Address> Address::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  Address address{std::string(host)};
  if (colon == std::string_view::npos || host.empty() ||
      std::from_chars(text.begin() + colon + 1, text.end(), address.port).ptr != text.end() ||
      address.port == 0) {
    return absl::InvalidArgumentError(fmt::format("'{}' is not of the form host:port", text));
  }
  return address;
}

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

std::string Hostname() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

bool IsIpAddress(const std::string& host) {
  in6_addr address{};
  return inet_pton(AF_INET, host.c_str(), &address) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

bool IsLoopback(std::string_view host) {
  const std::string text(host);
  if (in_addr v4{}; inet_pton(AF_INET, text.c_str(), &v4) == 1) return IsLoopbackAddress(v4);
  if (in6_addr v6{}; inet_pton(AF_INET6, text.c_str(), &v6) == 1) return IsLoopbackAddress(v6);
  return host == "localhost";
}

std::string HostToListenOn(const std::string& host) {
  return host == "::" && !Fd(socket(AF_INET6, kStream, 0)).valid() ? "0.0.0.0" : host;
}

absl::StatusOr<Fd> ListenTcp(const Address& address, bool reuse_port) {
  ASSIGN_OR_RETURN(Fd socket, Bind(address, reuse_port ? SO_REUSEPORT : SO_REUSEADDR));
  if (listen(socket.get(), SOMAXCONN) < 0) return SystemError("listen on", address.ToString());
  return socket;
}

absl::StatusOr<Fd> ReservePort(const std::string& host) { return Bind({host}, SO_REUSEPORT); }

uint16_t PortOf(const Fd& socket) {
  static_assert(offsetof(sockaddr_in6, sin6_port) == offsetof(sockaddr_in, sin_port));
  sockaddr_in6 address{};
  socklen_t size = sizeof address;
  OrThrow(getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  return ntohs(address.sin6_port);
}

bool PeerIsOnLoopback(const Fd& socket) {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  if (getpeername(socket.get(), reinterpret_cast<sockaddr*>(&peer), &size) < 0) return false;
  if (peer.ss_family == AF_INET) {
    return IsLoopbackAddress(reinterpret_cast<const sockaddr_in&>(peer).sin_addr);
  }
  return peer.ss_family == AF_INET6 &&
         IsLoopbackAddress(reinterpret_cast<const sockaddr_in6&>(peer).sin6_addr);
}

absl::StatusOr<Fd> ConnectTcp(const Address& address) {
  ASSIGN_OR_RETURN(const AddressInfo info, Resolve(address));
  Fd socket(::socket(info->ai_family, kStream, 0));
  if (!socket.valid()) return SystemError("connect to", address.ToString());
  TuneTcp(socket);
  if (connect(socket.get(), info->ai_addr, info->ai_addrlen) < 0 && errno != EINPROGRESS) {
    return SystemError("connect to", address.ToString());
  }
  return socket;
}

void SendAtOnce(const Fd& socket) { SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1); }

void TuneTcp(const Fd& socket) {
  SendAtOnce(socket);
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, kKeepaliveSeconds);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, kKeepaliveSeconds);
  SetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, kGiveUpMilliseconds);
  SetOption(socket, IPPROTO_TCP, TCP_SYNCNT, kConnectRetries);
}

absl::StatusOr<Fd> ListenLocal(std::string_view name) {
  const LocalAddress address(name);
  Fd socket(::socket(AF_UNIX, kStream, 0));
  if (!socket.valid() || bind(socket.get(), address.get(), address.size) < 0 ||
      listen(socket.get(), SOMAXCONN) < 0) {
    return SystemError("listen on", name);
  }
  return socket;
}

absl::StatusOr<Fd> ConnectLocal(std::string_view name) {
  const LocalAddress address(name);
  Fd socket(::socket(AF_UNIX, kStream, 0));
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!socket.valid() || connect(socket.get(), address.get(), address.size) < 0 ||
      getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0) {
    return SystemError("connect to", name);
  }
  if (peer.uid != geteuid()) return SystemError("connect to", name, EACCES);
  return socket;
}

std::pair<Fd, Fd> SocketPair(int type) {
  std::array<int, 2> ends{};
  OrThrow(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return {Fd(ends[0]), Fd(ends[1])};
}

}  // namespace paceline
