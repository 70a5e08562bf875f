#include "io/http/listen.h"

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <string>
#include <system_error>

namespace paceline {
namespace {

bool SetOption(int descriptor, int level, int option, int value) {
  return setsockopt(descriptor, level, option, &value, sizeof value) == 0;
}

absl::StatusOr<HttpListener> ListenOn(const addrinfo& address, const HttpServer::Options& options) {
  const bool ipv6 = address.ai_family == AF_INET6;
  const int descriptor = socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  sockaddr_storage bound{};
  socklen_t size = sizeof bound;
  if (descriptor >= 0 && SetOption(descriptor, SOL_SOCKET, SO_REUSEADDR, 1) &&
      SetOption(descriptor, SOL_SOCKET, SO_REUSEPORT, options.reuse_port ? 1 : 0) &&
      (!ipv6 || SetOption(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, 0)) &&
      bind(descriptor, address.ai_addr, address.ai_addrlen) == 0 &&
      listen(descriptor, SOMAXCONN) == 0 &&
      getsockname(descriptor, reinterpret_cast<sockaddr*>(&bound), &size) == 0) {
    const uint16_t port = ipv6 ? reinterpret_cast<const sockaddr_in6*>(&bound)->sin6_port
                               : reinterpret_cast<const sockaddr_in*>(&bound)->sin_port;
    return HttpListener{.descriptor = descriptor, .ipv6 = ipv6, .port = ntohs(port)};
  }
  const std::string cause = std::system_category().message(errno);
  if (descriptor >= 0) close(descriptor);
  return absl::UnavailableError(
      fmt::format("cannot serve HTTP on port {} of {}: {}", options.port, options.host, cause));
}

}  // namespace

absl::StatusOr<HttpListener> ListenForHttp(const HttpServer::Options& options) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const std::string port = std::to_string(options.port);
  if (const int error = getaddrinfo(options.host.c_str(), port.c_str(), &hints, &first)) {
    return absl::InvalidArgumentError(
        fmt::format("cannot serve HTTP on host '{}': {}", options.host, gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> addresses(first, freeaddrinfo);

  for (const addrinfo* address = first;; address = address->ai_next) {
    absl::StatusOr<HttpListener> listener = ListenOn(*address, options);
    if (listener.ok() || address->ai_next == nullptr) return listener;
  }
}

}  // namespace paceline
