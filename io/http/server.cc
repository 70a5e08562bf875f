#include "io/http/server.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <cerrno>
#include <exception>
#include <list>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/str_split.h"
#include "core/base/status_macros.h"
#include "io/http/listen.h"
#include "io/http/stream.h"
#include "io/http/url.h"

namespace paceline {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using Tcp = asio::ip::tcp;

using Executor = HttpStream::executor_type;
using Acceptor = asio::basic_socket_acceptor<Tcp, Executor>;
using Socket = HttpStream::Socket;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

constexpr size_t kLargestHeaderLimit = 63 << 10;  // Beast throws on a field of 64 KiB.
constexpr auto kAcceptRetryDelay = std::chrono::milliseconds(50);
constexpr auto kDrainTimeout = std::chrono::seconds(2);

// What the pattern's stars stand for, if the path fits it.
std::optional<std::vector<std::string>> Match(const std::string& pattern, const std::string& path) {
  const std::vector<std::string> wanted = absl::StrSplit(pattern, '/');
  const std::vector<std::string> given = absl::StrSplit(path, '/');
  if (given.size() != wanted.size()) return std::nullopt;
  std::vector<std::string> wildcards;
  for (size_t i = 0; i < given.size(); ++i) {
    const std::optional<std::string> segment = PercentDecode(given[i]);
    if (wanted[i] == "*" && segment) {
      wildcards.push_back(*segment);
    } else if (wanted[i] != given[i]) {
      return std::nullopt;
    }
  }
  return wildcards;
}

// Carries work from any thread to the server's, and drops it once the server is gone.
class Mailbox {
 public:
  explicit Mailbox(asio::io_context& context) : context_(&context) {}

  void Post(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    if (context_ != nullptr) asio::post(*context_, std::move(work));
  }

  void Close() {
    const std::scoped_lock lock(mutex_);
    context_ = nullptr;
  }

 private:
  std::mutex mutex_;
  asio::io_context* context_;  // Guarded by mutex_.
};

class Connection;

// What a server's connections share. Only its thread touches this.
struct Site {
  HttpServer::Options options;
  std::vector<HttpServer::Route> routes;
  std::shared_ptr<Mailbox> mailbox;
  std::list<std::shared_ptr<Connection>> connections;  // Longest in its present phase first.
};

// Reads a request, waits for its handler, writes the response, and begins again. Every phase has a
// deadline.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, std::unique_ptr<HttpStream> stream)
      : site_(site),
        stream_(std::move(stream)),
        deadline_(stream_->get_executor()),
        buffer_(site.options.max_header_bytes) {}

  void Open() {
    place_ = site_.connections.insert(site_.connections.end(), shared_from_this());
    ReadHeader();
  }

  void Close() {
    if (std::exchange(phase_, Phase::kClosed) == Phase::kClosed) return;
    error_code ignored;
    stream_->socket().close(ignored);
    deadline_.cancel();
    site_.connections.erase(place_);
  }

  // Whether closing it now would lose no response.
  bool idle() const { return phase_ == Phase::kReading || phase_ == Phase::kDraining; }

 private:
  enum class Phase { kReading, kHandling, kWriting, kDraining, kClosed };
  using Step = void (Connection::*)(size_t bytes);

  // The completion of a read or write: goes on with `next` if all went well.
  auto Then(Step next) {
    return [self = shared_from_this(), next](error_code error, size_t bytes) {
      if (self->phase_ == Phase::kClosed) return;
      if (error) return self->Fail(error);
      std::invoke(next, *self, bytes);
    };
  }

  void Enter(Phase phase, Clock::duration timeout) {
    phase_ = phase;
    site_.connections.splice(site_.connections.end(), site_.connections, place_);
    deadline_.expires_after(timeout);
    deadline_.async_wait([self = shared_from_this()](error_code cancelled) {
      // A wait that had already ended when its deadline was moved is not cancelled.
      if (!cancelled && self->deadline_.expiry() <= Clock::now()) self->OnDeadline();
    });
  }

  void OnDeadline() {
    if (phase_ != Phase::kHandling) return Close();
    Write(JsonError(503, fmt::format("no answer within {} ms; try again",
                                     site_.options.handler_timeout.count())));
  }

  // The header is read apart from the body because Beast 1.74 overlooks a Content-Length past the
  // limit when both arrive together.
  void ReadHeader() {
    Enter(Phase::kReading, site_.options.read_timeout);
    parser_.emplace();
    parser_->header_limit(site_.options.max_header_bytes);
    parser_->body_limit(site_.options.max_body_bytes);
    http::async_read_header(*stream_, buffer_, *parser_, Then(&Connection::OnHeader));
  }

  void OnHeader(size_t bytes) {
    const auto& header = parser_->get();
    // Beast's own limit starts afresh after the request line.
    if (bytes > site_.options.max_header_bytes) return Fail(http::error::header_limit);
    if (header.count(http::field::transfer_encoding) > 0 && !parser_->chunked()) {
      return Fail(http::error::bad_transfer_encoding);
    }
    if (header.version() < 11 ||
        !boost::beast::iequals(header[http::field::expect], "100-continue")) {
      return ReadBody(0);
    }
    response_ = {http::status::continue_, header.version()};
    http::async_write(*stream_, response_, Then(&Connection::ReadBody));
  }

  void ReadBody(size_t /*bytes*/) {
    http::async_read(*stream_, buffer_, *parser_, Then(&Connection::Dispatch));
  }

  void Dispatch(size_t /*bytes*/) {
    auto& message = parser_->get();
    const std::string_view target = message.target();
    const size_t mark = target.find('?');
    HttpRequest request{
        .method = std::string(message.method_string()),
        .path = std::string(target.substr(0, mark)),
        .query = std::string(mark == std::string_view::npos ? "" : target.substr(mark + 1)),
        .authorization = std::string(message[http::field::authorization]),
        .content_type = std::string(message[http::field::content_type]),
        .accept = std::string(message[http::field::accept]),
        .body = std::move(message.body()),
        .from_loopback = PeerIsOnLoopback()};
    keep_alive_ = message.keep_alive();

    std::string allowed;
    for (const HttpServer::Route& route : site_.routes) {
      auto wildcards = Match(route.path, request.path);
      if (!wildcards) continue;
      request.wildcards = *std::move(wildcards);
      const bool get = route.method == "GET";
      if (route.method == request.method || (get && request.method == "HEAD")) {
        const bool admitted = route.is_probe || stream_->encrypted() ||
                              site_.options.admits_plain(request.from_loopback);
        if (admitted) return Handle(route.handler, request);
        return Write(JsonError(400, "this port needs TLS: use https:// in place of http://"));
      }
      allowed += fmt::format("{}{}", allowed.empty() ? "" : ", ", get ? "GET, HEAD" : route.method);
    }
    if (allowed.empty()) return Write(JsonError(404, "no such path: " + request.path));
    Write(JsonError(405, fmt::format("{} takes only {}", request.path, allowed)), allowed);
  }

  bool PeerIsOnLoopback() {
    error_code error;
    const asio::ip::address peer = stream_->socket().remote_endpoint(error).address();
    const bool mapped = peer.is_v6() && peer.to_v6().is_v4_mapped();
    return mapped ? asio::ip::make_address_v4(asio::ip::v4_mapped, peer.to_v6()).is_loopback()
                  : peer.is_loopback();
  }

  void Handle(const HttpServer::Handler& handler, const HttpRequest& request) {
    Enter(Phase::kHandling, site_.options.handler_timeout);
    const HttpServer::Respond respond = [mailbox = site_.mailbox, weak = weak_from_this(),
                                         number = ++requests_handled_](HttpResponse response) {
      mailbox->Post([weak, number, response = std::move(response)]() mutable {
        const std::shared_ptr<Connection> self = weak.lock();
        if (self && self->phase_ == Phase::kHandling && self->requests_handled_ == number) {
          self->Write(std::move(response));
        }
      });
    };
    try {
      handler(request, respond);
    } catch (const std::exception& error) {  // Such as a JSON parser's, on a client's body.
      respond(JsonError(500, error.what()));
    }
  }

  // Tells the client what was wrong with its request, if that was the trouble, and closes.
  void Fail(error_code error) {
    const bool bad_request = error.category() == error_code(http::error::bad_method).category() &&
                             error != http::error::end_of_stream;
    if (phase_ != Phase::kReading || !bad_request) return Close();
    keep_alive_ = false;
    if (error == http::error::body_limit) {
      Write(JsonError(413, fmt::format("the body exceeds {} bytes", site_.options.max_body_bytes)));
    } else if (error == http::error::header_limit || error == http::error::buffer_overflow) {
      Write(JsonError(431,
                      fmt::format("the header exceeds {} bytes", site_.options.max_header_bytes)));
    } else {
      Write(JsonError(400, "malformed request: " + error.message()));
    }
  }

  void Write(HttpResponse response, std::string_view allowed_methods = {}) {
    if (response.status < 200 || response.status > 599) {
      response = JsonError(500, fmt::format("the handler gave the status {}", response.status));
    }
    Enter(Phase::kWriting, site_.options.write_timeout);
    const auto& request = parser_->get();
    response_ = {static_cast<http::status>(response.status), request.version()};
    response_.keep_alive(keep_alive_);
    if (!allowed_methods.empty()) response_.set(http::field::allow, allowed_methods);
    if (response.status != 204 && response.status != 304) {  // These end with their header.
      response_.set(http::field::content_type, response.content_type);
      response_.content_length(response.body.size());
      if (request.method() != http::verb::head) response_.body() = std::move(response.body);
    }
    http::async_write(*stream_, response_, Then(&Connection::OnWritten));
  }

  void OnWritten(size_t /*bytes*/) {
    std::string().swap(response_.body());  // An idle connection holds no large buffer.
    if (keep_alive_) return ReadHeader();
    error_code ignored;
    stream_->socket().shutdown(Socket::shutdown_send, ignored);
    Enter(Phase::kDraining, kDrainTimeout);
    buffer_.clear();
    Drain(0);
  }

  // Closing with unread input resets the connection, and the client may lose the response.
  void Drain(size_t /*bytes*/) {
    stream_->socket().async_read_some(buffer_.prepare(buffer_.max_size()),
                                      Then(&Connection::Drain));
  }

  Site& site_;
  std::list<std::shared_ptr<Connection>>::iterator place_;
  std::unique_ptr<HttpStream> stream_;
  Timer deadline_;
  Phase phase_ = Phase::kReading;
  boost::beast::flat_buffer buffer_;  // Its limit also bounds chunk extensions and trailers.
  std::optional<http::request_parser<http::string_body>> parser_;
  http::response<http::string_body> response_;
  bool keep_alive_ = false;
  uint64_t requests_handled_ = 0;  // Tells a late response from the one that is awaited.
};

}  // namespace

class HttpServer::Impl {
 public:
  Impl(const Options& options, std::vector<Route> routes)
      : site_{options, std::move(routes), std::make_shared<Mailbox>(context_)} {}

  ~Impl() {
    site_.mailbox->Close();
    context_.stop();
    if (thread_.joinable()) thread_.join();
  }

  absl::Status Start() {
    ASSIGN_OR_RETURN(make_stream_, HttpStream::MakerFor(site_.options));
    ASSIGN_OR_RETURN(const HttpListener listener, ListenForHttp(site_.options));
    protocol_ = listener.ipv6 ? Tcp::v6() : Tcp::v4();
    port_ = listener.port;
    if (const error_code error = Adopt(acceptor_, listener.descriptor)) {
      return absl::UnavailableError("cannot serve HTTP: " + error.message());
    }
    AwaitClient();
    thread_ = std::thread([this] { context_.run(); });
    return absl::OkStatus();
  }

  uint16_t port() const { return port_; }

 private:
  // Gives the descriptor to `owner`, or closes it.
  error_code Adopt(auto& owner, int descriptor) {
    error_code error;
    owner.assign(protocol_, descriptor, error);
    if (error) close(descriptor);
    return error;
  }

  // One client a turn, so that a burst of them cannot replace a request before it is read.
  void AwaitClient() {
    acceptor_.async_wait(Acceptor::wait_read, [this](error_code /*error*/) { Accept(); });
  }

  void Accept() {
    // Asio's own accept would leave the descriptor open in child processes.
    const int descriptor = accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC);
    if (descriptor >= 0) {
      Admit(descriptor);
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
      if (errno == EMFILE || errno == ENFILE) CloseLongestIdle();
      // The client is still queued, so to wait for one now would spin.
      retry_.expires_after(kAcceptRetryDelay);
      retry_.async_wait([this](error_code /*error*/) { AwaitClient(); });
      return;
    }
    AwaitClient();
  }

  void Admit(int descriptor) {
    Socket socket(context_.get_executor());
    if (Adopt(socket, descriptor)) return;
    error_code ignored;
    socket.set_option(Tcp::no_delay(true), ignored);
    if (site_.connections.size() >= site_.options.max_connections && !CloseLongestIdle()) {
      site_.connections.front()->Close();
    }
    std::make_shared<Connection>(site_, make_stream_(std::move(socket)))->Open();
  }

  bool CloseLongestIdle() {
    const auto found = std::ranges::find_if(site_.connections, &Connection::idle);
    if (found == site_.connections.end()) return false;
    (*found)->Close();
    return true;
  }

  asio::io_context context_{1};
  Site site_;
  HttpStream::Maker make_stream_;
  Acceptor acceptor_{context_.get_executor()};
  Timer retry_{context_.get_executor()};
  Tcp protocol_ = Tcp::v4();
  uint16_t port_ = 0;
  std::thread thread_;
};

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Options& options,
                                                              std::vector<Route> routes) {
  if (options.max_connections == 0) {
    return absl::InvalidArgumentError("max_connections must be at least 1");
  }
  if (options.max_header_bytes == 0 || options.max_header_bytes > kLargestHeaderLimit) {
    return absl::InvalidArgumentError(
        fmt::format("max_header_bytes must be from 1 to {}", kLargestHeaderLimit));
  }
  try {
    auto impl = std::make_unique<Impl>(options, std::move(routes));
    RETURN_IF_ERROR(impl->Start());
    return std::unique_ptr<HttpServer>(new HttpServer(std::move(impl)));
  } catch (const std::runtime_error& error) {  // Out of descriptors or threads.
    return absl::ResourceExhaustedError(fmt::format("cannot serve HTTP: {}", error.what()));
  }
}

HttpServer::HttpServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

HttpServer::~HttpServer() = default;

uint16_t HttpServer::port() const { return impl_->port(); }

}  // namespace paceline
