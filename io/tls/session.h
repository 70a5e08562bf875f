// TLS 1.3 over a socket that does not block.
#pragma once

#include <openssl/ssl.h>

#include <cstddef>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "io/posix/fd.h"
#include "io/tls/keys.h"
#include "io/tls/openssl.h"

namespace paceline {

// The handshake happens within the first reads and writes. Nothing that is written leaves before
// the server's certificate has been verified. The process must ignore SIGPIPE.
class TlsSession {
 public:
  // Each returns how many bytes it moved, which is 0 if the socket is not ready. Write() must then
  // be given the same bytes again. Read() takes many records from the socket at a time, and without
  // `from_socket` gives only what is left of those.
  absl::StatusOr<size_t> Read(std::span<std::byte> into, bool from_socket);
  absl::StatusOr<size_t> Write(std::span<const std::byte> bytes);
  // Records are gathered until there are many, or until this is called.
  absl::Status Flush();

  [[nodiscard]] bool established() const { return SSL_is_init_finished(ssl_.get()) == 1; }
  // It has bytes that the socket had no room for.
  [[nodiscard]] bool has_output() const;

 private:
  friend class TlsContext;
  TlsSession(SSL_CTX* context, const Fd& socket, std::string advice);

  // Takes from the socket as much as `arrivals_` has room for, once that is empty.
  absl::StatusOr<size_t> Refill();
  absl::StatusOr<size_t> Outcome(int result, size_t bytes, const char* action);

  Owned<SSL, SSL_free> ssl_;
  int socket_;
  Owned<BIO, BIO_free_all> arrivals_;  // The end of a pair, whose other end `ssl_` reads.
  std::string advice_;
};

class TlsContext {
 public:
  static absl::StatusOr<TlsContext> Create(const TlsKeys& keys);

  // The socket must outlive the session's last call.
  [[nodiscard]] TlsSession Accept(const Fd& socket) const;
  [[nodiscard]] TlsSession Connect(const Fd& socket, const std::string& host) const;

 private:
  Owned<SSL_CTX, SSL_CTX_free> context_;
  std::string server_name_;
  std::string advice_;
};

}  // namespace paceline
