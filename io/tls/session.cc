#include "io/tls/session.h"

#include <fmt/core.h>
#include <openssl/pem.h>
#include <sys/socket.h>

#include <cerrno>
#include <new>
#include <utility>

#include "io/posix/error.h"
#include "io/tls/encryption.h"

namespace paceline {
namespace {

// For each direction of each link. A record has 16 KiB, and a system call for each would cost more
// than encrypting it.
constexpr int kBufferBytes = 128 << 10;
constexpr const char* kClosed = "the peer closed the connection";

using Text = Owned<BIO, BIO_free_all>;

Text TextOf(const std::string& pem) {
  return Text(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

// Calls `use` on each certificate. Returns false if there is none, or if that fails.
bool ForEachCertificate(const std::string& pem, auto use) {
  const Text text = TextOf(pem);
  for (bool first = true;; first = false) {
    const Owned<X509, X509_free> next(PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr));
    if (!next && !first) ERR_clear_error();
    if (!next) return !first;
    if (!use(next.get(), first)) return false;
  }
}

bool Load(const TlsKeys& keys, SSL_CTX* context) {
  const auto show = [&](X509* certificate, bool first) {
    return first ? SSL_CTX_use_certificate(context, certificate) == 1
                 : SSL_CTX_add1_chain_cert(context, certificate) == 1;
  };
  const auto trust = [&](X509* certificate, bool /*first*/) {
    return X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate) == 1;
  };
  const Owned<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(TextOf(keys.key).get(), nullptr, nullptr, nullptr));
  return key && ForEachCertificate(keys.certificate, show) &&
         SSL_CTX_use_PrivateKey(context, key.get()) == 1 &&
         SSL_CTX_check_private_key(context) == 1 && ForEachCertificate(keys.authority, trust);
}

}  // namespace

TlsSession::TlsSession(SSL_CTX* context, const Fd& socket, std::string advice)
    : ssl_(SSL_new(context)), socket_(socket.get()), advice_(std::move(advice)) {
  BIO* input = nullptr;
  BIO* arrivals = nullptr;
  BIO_new_bio_pair(&arrivals, kBufferBytes, &input, /*writebuf2=*/1);
  arrivals_.reset(arrivals);
  BIO* output = BIO_push(BIO_new(BIO_f_buffer()), BIO_new_socket(socket.get(), BIO_NOCLOSE));
  if (!ssl_ || input == nullptr || output == nullptr) throw std::bad_alloc();
  BIO_set_write_buffer_size(output, kBufferBytes);
  SSL_set_bio(ssl_.get(), input, output);
}

absl::StatusOr<size_t> TlsSession::Read(std::span<std::byte> into, bool from_socket) {
  while (true) {
    size_t bytes = 0;
    const int result = SSL_read_ex(ssl_.get(), into.data(), into.size(), &bytes);
    if (!from_socket || SSL_get_error(ssl_.get(), result) != SSL_ERROR_WANT_READ) {
      return Outcome(result, bytes, "receive from");
    }
    if (absl::StatusOr<size_t> arrived = Refill(); arrived.value_or(0) == 0) return arrived;
  }
}

// OpenSSL can read ahead by itself, but it then moves all that it holds once for every record.
absl::StatusOr<size_t> TlsSession::Refill() {
  char* room = nullptr;
  const int size = BIO_nwrite0(arrivals_.get(), &room);
  const ssize_t count = recv(socket_, room, size, 0);
  if (count > 0) return BIO_nwrite(arrivals_.get(), &room, static_cast<int>(count));
  // Frames say how long they are, so a connection that is cut short passes for nothing else.
  if (count == 0) return absl::CancelledError(kClosed);
  if (errno == EAGAIN) return 0;
  return SystemError("receive from", "the peer");
}

absl::StatusOr<size_t> TlsSession::Write(std::span<const std::byte> bytes) {
  size_t written = 0;
  const int result = SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &written);
  return Outcome(result, written, "send to");
}

absl::Status TlsSession::Flush() {
  BIO* output = SSL_get_wbio(ssl_.get());
  if (!has_output() || BIO_flush(output) > 0 || BIO_should_retry(output)) return absl::OkStatus();
  return SystemError("send to", "the peer");
}

bool TlsSession::has_output() const { return BIO_ctrl_wpending(SSL_get_wbio(ssl_.get())) > 0; }

absl::StatusOr<size_t> TlsSession::Outcome(int result, size_t bytes, const char* action) {
  const int cause = errno;
  switch (SSL_get_error(ssl_.get(), result)) {
    case SSL_ERROR_NONE:
      return bytes;
    case SSL_ERROR_WANT_READ:
    case SSL_ERROR_WANT_WRITE:
      return 0;
    case SSL_ERROR_ZERO_RETURN:
      return absl::CancelledError(kClosed);
    case SSL_ERROR_SYSCALL:
      ERR_clear_error();
      return SystemError(action, "the peer", cause);
    default:
      const bool distrusted = SSL_get_verify_result(ssl_.get()) != X509_V_OK;
      return absl::InvalidArgumentError(
          fmt::format("TLS failed: {}{}", TakeOpenSslError(), distrusted ? ". " + advice_ : ""));
  }
}

absl::StatusOr<TlsContext> TlsContext::Create(const TlsKeys& keys) {
  TlsContext made;
  made.context_.reset(SSL_CTX_new(TLS_method()));
  made.server_name_ = keys.server_name;
  made.advice_ = AdviceOnHandshake(keys);
  SSL_CTX* context = made.context_.get();
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384") != 1 ||
      !Load(keys, context)) {
    return absl::InvalidArgumentError("cannot use that certificate, key and authority: " +
                                      TakeOpenSslError());
  }
  SSL_CTX_set_num_tickets(context, 0);
  return made;
}

TlsSession TlsContext::Accept(const Fd& socket) const {
  TlsSession session(context_.get(), socket, advice_);
  SSL_set_accept_state(session.ssl_.get());
  return session;
}

TlsSession TlsContext::Connect(const Fd& socket, const std::string& host) const {
  TlsSession session(context_.get(), socket, advice_);
  SSL* ssl = session.ssl_.get();
  SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);
  if (SSL_set1_host(ssl, (server_name_.empty() ? host : server_name_).c_str()) != 1) {
    throw std::bad_alloc();
  }
  SSL_set_connect_state(ssl);
  return session;
}

}  // namespace paceline
