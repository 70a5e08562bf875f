// A blocking HTTP client for one server. Any number of threads may share it.
//
// This is the only place that knows cpprestsdk. It adds what that lacks: a deadline for the whole
// exchange, a limit on the reply, and trust in nothing but the given authority. It follows no
// redirect, so a token goes only where it was meant to.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace paceline {

class HttpClient {
 public:
  struct Options {
    std::string url;  // http:// or https://, a host, and perhaps a port and a path.
    // PEM. Without an authority, the system's are trusted.
    std::string authority;
    std::string certificate;
    std::string key;
    std::string server_name;  // What the server's certificate names, if not the URL's host.
    bool verify_server = true;

    bool operator==(const Options&) const = default;
  };

  struct Request {
    std::string method = "GET";
    std::string target;  // The path and query, encoded.
    std::string token;   // Sent as a bearer token, unless empty.
    std::string body;
    std::string content_type = "application/json";
    std::chrono::milliseconds timeout = std::chrono::seconds(30);
    size_t max_reply_bytes = 64 << 20;
    // If given, gets each line of a 200 reply as it comes, on the calling thread, and the limit is
    // for one line. An error ends the exchange, and is returned.
    std::function<absl::Status(std::string_view)> on_line;
    std::stop_token stop;
  };

  struct Reply {
    int status = 0;
    std::string body;
    std::optional<std::chrono::seconds> retry_after;
  };

  // Checks the options, and does not connect yet.
  static absl::StatusOr<std::shared_ptr<HttpClient>> Create(const Options& options);
  virtual ~HttpClient() = default;

  // Any reply is a success, whatever its status.
  virtual absl::StatusOr<Reply> Send(const Request& request) = 0;
};

// Without the brackets of an IPv6 address. Empty if `url` is not one.
std::string HostOf(const std::string& url);

}  // namespace paceline
