#include "io/http/stream.h"

#include <fmt/core.h>

#include <boost/asio/ssl.hpp>
#include <filesystem>
#include <optional>

#include "core/base/status_macros.h"
#include "io/http/tls_record.h"

namespace paceline {
namespace {

namespace ssl = boost::asio::ssl;

std::shared_ptr<ssl::context> NewContext() {
  auto context = std::make_shared<ssl::context>(ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context->native_handle(), TLS1_3_VERSION);
  return context;
}

class StreamWithTls final : public HttpStream {
 public:
  StreamWithTls(Socket socket, std::shared_ptr<ssl::context> context)
      : HttpStream(std::move(socket)), context_(std::move(context)) {}

  [[nodiscard]] bool encrypted() const override { return tls_.has_value(); }

 private:
  // A server reads first, so the handshake falls within the first request's deadline.
  void Read(boost::asio::mutable_buffer buffer, Done done) override {
    if (tls_) return tls_->async_read_some(buffer, std::move(done));
    if (std::exchange(peeked_, true)) return HttpStream::Read(buffer, std::move(done));
    const auto read = [this, buffer, done = std::move(done)](boost::system::error_code error) {
      error ? done(error, 0) : Read(buffer, done);
    };
    socket().async_receive(
        boost::asio::buffer(&first_, 1), Socket::message_peek,
        [this, read](boost::system::error_code error, size_t /*bytes*/) {
          if (error || first_ != kTlsHandshakeRecord) return read(error);
          tls_.emplace(socket(), *context_).async_handshake(ssl::stream_base::server, read);
        });
  }

  void Write(const std::vector<boost::asio::const_buffer>& buffers, Done done) override {
    if (!tls_) return HttpStream::Write(buffers, std::move(done));
    tls_->async_write_some(buffers, std::move(done));
  }

  std::shared_ptr<ssl::context> context_;
  std::optional<ssl::stream<Socket&>> tls_;
  bool peeked_ = false;
  char first_ = 0;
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
      auto context = NewContext();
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

absl::StatusOr<HttpStream::Maker> HttpStream::MakerFor(const HttpServer::Options& options) {
  if (!options.certificate_file.empty()) {
    RenewedKeys keys(options.certificate_file, options.key_file);
    RETURN_IF_ERROR(keys.Refresh());
    return [keys](Socket socket) mutable {
      keys.Refresh().IgnoreError();
      return std::make_unique<StreamWithTls>(std::move(socket), keys.context());
    };
  }
  if (options.certificate.empty()) {
    return [](Socket socket) { return std::make_unique<HttpStream>(std::move(socket)); };
  }
  const std::shared_ptr<ssl::context> context = NewContext();
  boost::system::error_code error;
  context->use_certificate_chain(boost::asio::buffer(options.certificate), error);
  if (!error) context->use_private_key(boost::asio::buffer(options.key), ssl::context::pem, error);
  if (error) return absl::InvalidArgumentError("cannot serve TLS: " + error.message());
  return [context](Socket socket) {
    return std::make_unique<StreamWithTls>(std::move(socket), context);
  };
}

void HttpStream::Read(boost::asio::mutable_buffer buffer, Done done) {
  socket_.async_read_some(buffer, std::move(done));
}

void HttpStream::Write(const std::vector<boost::asio::const_buffer>& buffers, Done done) {
  socket_.async_write_some(buffers, std::move(done));
}

}  // namespace paceline
