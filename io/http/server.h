// A small HTTP/1.1 server for probes, metrics and REST calls.
//
// It runs on one thread of its own. Whatever a client sends, or fails to send, costs bounded memory
// and time and can end only that client's connection.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace paceline {

// `path` and `query` are the two sides of the target's first '?', and are not percent-decoded.
struct HttpRequest {
  std::string method;
  std::string path;
  std::string query;
  std::string authorization;
  std::string content_type;
  std::string accept;
  std::string body;
  std::vector<std::string> wildcards;  // The decoded segments that the route's stars stood for.
  bool from_loopback = false;
};

struct HttpResponse {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
};

inline constexpr const char* kTextContentType = "text/plain; charset=utf-8";
inline constexpr const char* kMetricsContentType = "text/plain; version=0.0.4; charset=utf-8";

inline HttpResponse TextLine(int status, const std::string& line) {
  return {status, kTextContentType, line + "\n"};
}

// A response with the body {"error": message}. Bytes that are not UTF-8 become U+FFFD.
HttpResponse JsonError(int status, std::string_view message);

class HttpServer {
 public:
  // Answers one request. Any thread may call it at any time, even after the server is gone. Only
  // the first call counts, and only if the request is still waiting.
  using Respond = std::function<void(HttpResponse)>;

  // Called on the server's thread, so it must not block. The request is valid until it returns.
  using Handler = std::function<void(const HttpRequest&, Respond)>;

  // Matches exactly, but a segment `*` matches any one segment. A GET route also answers HEAD.
  struct Route {
    std::string method;
    std::string path;
    Handler handler;
    bool is_probe = false;  // It carries nothing, so anybody may call it without TLS.
  };

  struct Options {
    std::string host = "127.0.0.1";  // An IPv4 or IPv6 address, or a name.
    uint16_t port = 0;               // 0 for any free one.
    bool reuse_port = false;         // SO_REUSEPORT, to bind a port that a launcher holds for us.
    // PEM, for TLS 1.3, which is then served beside plain HTTP on the one port.
    std::string certificate;
    std::string key;
    // Or else files, which are read again when they change.
    std::string certificate_file;
    std::string key_file;
    // Whether a request that comes without TLS is served. If not, it gets 400.
    std::function<bool(bool from_loopback)> admits_plain = [](bool) { return true; };

    size_t max_header_bytes = 16 << 10;  // Beyond it, 431. At most 63 KiB.
    size_t max_body_bytes = 1 << 20;     // Beyond it, 413.
    // A new connection always gets in, so that nobody can lock out a probe. Beyond this many it
    // replaces the one that has been idle longest or, if none is idle, the oldest request.
    size_t max_connections = 256;

    // For a whole request, counted from the connection's start or the previous response.
    std::chrono::milliseconds read_timeout = std::chrono::seconds(30);
    std::chrono::milliseconds handler_timeout = std::chrono::seconds(30);  // Then 503.
    std::chrono::milliseconds write_timeout = std::chrono::seconds(30);
  };

  // Listens by the time it returns.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Options& options,
                                                           std::vector<Route> routes);

  // Closes every connection. No handler runs after it returns, and none may call it.
  ~HttpServer();

  uint16_t port() const;

 private:
  class Impl;
  explicit HttpServer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace paceline
