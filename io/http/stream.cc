#include "io/http/stream.h"

#include <fmt/core.h>

#include <boost/asio/ssl.hpp>
#include <filesystem>

#include "core/status_macros.h"

namespace paceline {
namespace {

namespace ssl = boost::asio::ssl;

class TlsStream final : public HttpStream {
 public:
  TlsStream(Socket plain, std::shared_ptr<ssl::context> context)
      : HttpStream(std::move(plain)), context_(std::move(context)), tls_(socket(), *context_) {}

 private:
  // A server reads first, so the handshake falls within the first request's deadline.
  void Read(boost::asio::mutable_buffer buffer, Done done) override {
    if (std::exchange(greeted_, true)) return tls_.async_read_some(buffer, std::move(done));
    tls_.async_handshake(ssl::stream_base::server,
                         [this, buffer, done = std::move(done)](boost::system::error_code error) {
                           error ? done(error, 0) : Read(buffer, done);
                         });
  }

  void Write(const std::vector<boost::asio::const_buffer>& buffers, Done done) override {
    tls_.async_write_some(buffers, std::move(done));
  }

  std::shared_ptr<ssl::context> context_;
  ssl::stream<Socket&> tls_;
  bool greeted_ = false;
};

// A certificate and its key, which something like cert-manager may replace at any time.
class RenewedKeys {
 public:
  RenewedKeys(std::string certificate_file, std::string key_file)
      : certificate_file_(std::move(certificate_file)), key_file_(std::move(key_file)) {}

  absl::Status Refresh() {
    try {
      const auto written = std::max(std::filesystem::last_write_time(certificate_file_),
                                    std::filesystem::last_write_time(key_file_));
      if (context_ && written == written_) return absl::OkStatus();
      auto context = std::make_shared<ssl::context>(ssl::context::tls_server);
      SSL_CTX_set_min_proto_version(context->native_handle(), TLS1_2_VERSION);
      context->use_certificate_chain_file(certificate_file_);
      context->use_private_key_file(key_file_, ssl::context::pem);
      context_ = std::move(context);
      written_ = written;
      return absl::OkStatus();
    } catch (const std::runtime_error& error) {
      return absl::InvalidArgumentError(fmt::format("cannot serve TLS with {} and {}: {}",
                                                    certificate_file_, key_file_, error.what()));
    }
  }

  [[nodiscard]] const std::shared_ptr<ssl::context>& context() const { return context_; }

 private:
  std::string certificate_file_;
  std::string key_file_;
  std::filesystem::file_time_type written_;
  std::shared_ptr<ssl::context> context_;
};

}  // namespace

absl::StatusOr<HttpStream::Maker> HttpStream::MakerFor(const std::string& certificate_file,
                                                       const std::string& key_file) {
  if (certificate_file.empty()) {
    return [](Socket socket) { return std::make_unique<HttpStream>(std::move(socket)); };
  }
  RenewedKeys keys(certificate_file, key_file);
  RETURN_IF_ERROR(keys.Refresh());
  return [keys](Socket socket) mutable {
    keys.Refresh().IgnoreError();
    return std::make_unique<TlsStream>(std::move(socket), keys.context());
  };
}

void HttpStream::Read(boost::asio::mutable_buffer buffer, Done done) {
  socket_.async_read_some(buffer, std::move(done));
}

void HttpStream::Write(const std::vector<boost::asio::const_buffer>& buffers, Done done) {
  socket_.async_write_some(buffers, std::move(done));
}

}  // namespace paceline
