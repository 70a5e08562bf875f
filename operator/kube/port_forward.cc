#include "operator/kube/port_forward.h"

#include <fmt/core.h>

#include <array>
#include <boost/asio/connect.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/websocket/ssl.hpp>
#include <boost/beast/websocket/stream.hpp>
#include <exception>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>

namespace paceline::kube {
namespace {

namespace asio = boost::asio;
namespace websocket = boost::beast::websocket;
using boost::system::error_code;
using Tcp = asio::ip::tcp;
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<Tcp, Executor>;
using OnFailure = std::function<void(absl::Status)>;

// A message's first byte is its channel. The first message of each channel has only the port.
constexpr const char* kProtocol = "v4.channel.k8s.io";
constexpr char kDataChannel = 0;
constexpr std::string_view kHttps = "https://";

asio::ssl::context TlsContextFor(const HttpClient::Options& server) {
  asio::ssl::context context(asio::ssl::context::tls_client);
  server.authority.empty() ? context.set_default_verify_paths()
                           : context.add_certificate_authority(asio::buffer(server.authority));
  context.set_verify_mode(server.verify_server ? asio::ssl::verify_peer : asio::ssl::verify_none);
  if (!server.certificate.empty()) {
    context.use_certificate_chain(asio::buffer(server.certificate));
    context.use_private_key(asio::buffer(server.key), asio::ssl::context::pem);
  }
  return context;
}

// One local connection and its WebSocket. It lives while either is being read or written.
class Tunnel : public std::enable_shared_from_this<Tunnel> {
 public:
  Tunnel(Socket local, PortForward::Target target, OnFailure on_failure)
      : target_(std::move(target)),
        on_failure_(std::move(on_failure)),
        local_(std::move(local)),
        tls_(TlsContextFor(target_.server)),
        remote_(local_.get_executor(), tls_) {}

  // Throws if the API server's name is unknown.
  void Open() {
    const std::string address = target_.server.url.substr(kHttps.size());
    host_and_port_ = address.substr(0, address.find('/'));
    prefix_ = address.substr(host_and_port_.size());
    if (prefix_.ends_with('/')) prefix_.pop_back();
    const size_t colon = host_and_port_.find_last_of(":]");
    const bool has_port = colon != std::string::npos && host_and_port_[colon] == ':';
    const std::string host = HostOf(target_.server.url);
    ExpectName(target_.server.server_name.empty() ? host : target_.server.server_name);
    asio::ip::basic_resolver<Tcp, Executor> resolver(local_.get_executor());
    asio::async_connect(
        remote_.next_layer().next_layer(),
        resolver.resolve(host, has_port ? host_and_port_.substr(colon + 1) : "443"),
        [self = shared_from_this()](error_code error, const Tcp::endpoint& /*endpoint*/) {
          error ? self->FailToOpen(error) : self->ShakeHands();
        });
  }

 private:
  void ExpectName(const std::string& name) {
    SSL* session = remote_.next_layer().native_handle();
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), name.c_str()) == 1) return;
    SSL_set1_host(session, name.c_str());
    SSL_set_tlsext_host_name(session, name.c_str());
  }

  void ShakeHands() {
    remote_.next_layer().async_handshake(asio::ssl::stream_base::client,
                                         [self = shared_from_this()](error_code error) {
                                           error ? self->FailToOpen(error) : self->Upgrade();
                                         });
  }

  void Upgrade() {
    remote_.binary(true);
    remote_.auto_fragment(false);  // Kubernetes takes each frame for a message.
    remote_.set_option(websocket::stream_base::decorator(
        [token = target_.token](websocket::request_type& request) {
          request.set("Sec-WebSocket-Protocol", kProtocol);
          if (!token.empty()) request.set("Authorization", "Bearer " + token);
        }));
    const std::string path =
        fmt::format("{}{}/portforward?ports={}", prefix_, target_.pod_path, target_.port);
    remote_.async_handshake(response_, host_and_port_, path,
                            [self = shared_from_this()](error_code error) {
                              if (error) return self->FailToOpen(error);
                              self->ReadLocal();
                              self->ReadRemote();
                            });
  }

  void FailToOpen(error_code error) {
    if (response_.result_int() == 403) {
      return on_failure_(absl::PermissionDeniedError(
          "the cluster does not let you forward a pod's port: that takes `get` and `create` on "
          "pods/portforward"));
    }
    on_failure_(
        absl::UnavailableError(fmt::format("cannot forward a port through {}: {} {}",
                                           target_.server.url, error.message(), response_.body())));
  }

  void ReadLocal() {
    local_.async_read_some(
        asio::buffer(outgoing_) + 1, [self = shared_from_this()](error_code error, size_t bytes) {
          if (error) return self->Close();
          self->remote_.async_write(asio::buffer(self->outgoing_.data(), bytes + 1),
                                    [self](error_code failed, size_t /*bytes*/) {
                                      failed ? self->Close() : self->ReadLocal();
                                    });
        });
  }

  void ReadRemote() {
    incoming_.clear();
    remote_.async_read(incoming_, [self = shared_from_this()](error_code error, size_t /*bytes*/) {
      error ? self->Close() : self->OnMessage();
    });
  }

  void OnMessage() {
    const std::string_view message(static_cast<const char*>(incoming_.data().data()),
                                   incoming_.size());
    if (message.empty()) return ReadRemote();
    const bool is_data = message[0] == kDataChannel;
    if (!std::exchange(is_data ? has_data_port_ : has_error_port_, true)) return ReadRemote();
    if (!is_data) {
      on_failure_(absl::UnavailableError(std::string(message.substr(1))));
      return Close();
    }
    asio::async_write(local_, incoming_.data() + 1,
                      [self = shared_from_this()](error_code error, size_t /*bytes*/) {
                        error ? self->Close() : self->ReadRemote();
                      });
  }

  void Close() {
    error_code ignored;
    local_.close(ignored);
    remote_.next_layer().next_layer().close(ignored);
  }

  PortForward::Target target_;
  OnFailure on_failure_;
  std::string host_and_port_;
  std::string prefix_;  // Of every path, where the API server is behind another.
  Socket local_;
  asio::ssl::context tls_;
  websocket::stream<asio::ssl::stream<Socket>, /*deflateSupported=*/false> remote_;
  websocket::response_type response_;
  std::array<char, 4096> outgoing_{kDataChannel};
  boost::beast::flat_buffer incoming_;
  bool has_data_port_ = false;
  bool has_error_port_ = false;
};

class Listener final : public PortForward {
 public:
  Listener(uint16_t port, FindTarget find)
      : find_(std::move(find)),
        acceptor_(context_.get_executor(), {asio::ip::address_v4::loopback(), port}),
        port_(acceptor_.local_endpoint().port()) {
    Accept();
    thread_ = std::jthread([this] { context_.run(); });
  }
  ~Listener() override { context_.stop(); }

  [[nodiscard]] uint16_t port() const override { return port_; }

  absl::Status TakeFailure() override {
    const std::scoped_lock lock(mutex_);
    return std::exchange(failure_, absl::OkStatus());
  }

 private:
  void Accept() {
    acceptor_.async_accept([this](error_code error, Socket socket) {
      if (!error) Forward(std::move(socket));
      Accept();
    });
  }

  void Forward(Socket socket) {
    const OnFailure record = [this](absl::Status failure) {
      const std::scoped_lock lock(mutex_);
      failure_ = std::move(failure);
    };
    absl::StatusOr<Target> target = find_();
    if (!target.ok()) return record(target.status());
    if (!target->server.url.starts_with(kHttps)) {
      return record(absl::FailedPreconditionError(
          "a port can be forwarded only through an https:// server, not " + target->server.url));
    }
    try {
      std::make_shared<Tunnel>(std::move(socket), *std::move(target), record)->Open();
    } catch (const std::exception& error) {
      record(absl::UnavailableError(fmt::format("cannot forward a port: {}", error.what())));
    }
  }

  FindTarget find_;
  std::mutex mutex_;
  absl::Status failure_;  // Guarded by mutex_.
  asio::io_context context_{1};
  asio::basic_socket_acceptor<Tcp, Executor> acceptor_;
  uint16_t port_;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PortForward>> PortForward::Start(uint16_t local_port,
                                                                FindTarget find) {
  try {
    return std::make_unique<Listener>(local_port, std::move(find));
  } catch (const std::exception& error) {
    return absl::FailedPreconditionError(
        fmt::format("cannot listen on port {}: {}", local_port, error.what()));
  }
}

}  // namespace paceline::kube
