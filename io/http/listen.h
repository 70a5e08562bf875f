// The HTTP server's listening socket. It is non-blocking, and close-on-exec from its first moment,
// which Asio cannot promise to a process that starts children from other threads.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "io/http/server.h"

namespace paceline {

struct HttpListener {
  int descriptor;  // The caller's to close.
  bool ipv6;
  uint16_t port;
};

// Listens on the first of the host's addresses that can be bound.
absl::StatusOr<HttpListener> ListenForHttp(const HttpServer::Options& options);

}  // namespace paceline
