#include "io/http/client.h"

#include <cpprest/http_client.h>
#include <cpprest/interopstream.h>
#include <fmt/core.h>
#include <pplx/threadpool.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <ostream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "core/base/status_macros.h"

namespace paceline {
namespace {

namespace ssl = boost::asio::ssl;

constexpr size_t kPoolThreads = 2;  // They only move bytes. The default is 40.

// One reply on its way from cpprestsdk's threads to the caller's.
class Transfer final : private std::streambuf {
 public:
  struct News {
    HttpClient::Reply reply;  // With the part of the body that is new.
    std::optional<absl::Status> end;
  };

  std::ostream& sink() { return sink_; }

  void OnHeader(const web::http::http_response& response) {
    const std::scoped_lock lock(mutex_);
    news_.reply.status = response.status_code();
    if (int seconds = 0; response.headers().match("Retry-After", seconds)) {
      news_.reply.retry_after = std::chrono::seconds(seconds);
    }
    changed_.notify_one();
  }

  void OnEnd(absl::Status status) {
    const std::scoped_lock lock(mutex_);
    news_.end = std::move(status);
    changed_.notify_one();
  }

  // Nothing if the deadline or the stop comes first.
  std::optional<News> Await(std::chrono::steady_clock::time_point deadline,
                            const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, stop, deadline, [&] {
      return news_.end || (news_.reply.status != 0 && !news_.reply.body.empty());
    });
    if (stop.stop_requested() || std::chrono::steady_clock::now() >= deadline) return std::nullopt;
    return News{{news_.reply.status, std::exchange(news_.reply.body, {}), news_.reply.retry_after},
                news_.end};
  }

 private:
  std::streamsize xsputn(const char* bytes, std::streamsize count) override {
    const std::scoped_lock lock(mutex_);
    news_.reply.body.append(bytes, count);
    changed_.notify_one();
    return count;
  }

  std::ostream sink_{this};
  std::mutex mutex_;
  std::condition_variable_any changed_;
  News news_;  // Guarded by mutex_.
};

// Throws if the PEM is not what it should be.
void LoadKeys(const HttpClient::Options& options, ssl::context& context) {
  if (!options.authority.empty()) {
    SSL_CTX_set_cert_store(context.native_handle(), X509_STORE_new());
    context.add_certificate_authority(boost::asio::buffer(options.authority));
  }
  if (!options.certificate.empty()) {
    context.use_certificate_chain(boost::asio::buffer(options.certificate));
    context.use_private_key(boost::asio::buffer(options.key), ssl::context::pem);
  }
}

web::http::client::http_client_config ConfigFor(const HttpClient::Options& options) {
  web::http::client::http_client_config config;
  config.set_timeout(std::chrono::hours(1));  // Of silence. Each request has its own deadline.
  config.set_max_redirects(0);
  config.set_validate_certificates(options.verify_server);
  config.set_ssl_context_callback([options](ssl::context& context) { LoadKeys(options, context); });
  return config;
}

// cpprestsdk would look an IPv6 address up with its brackets. It does without them, since it takes
// the port from after the last colon.
web::uri BaseOf(const std::string& url) {
  web::uri given(url);
  if (!given.host().starts_with('[')) return given;
  const int usual_port = given.scheme() == "https" ? 443 : 80;
  return {fmt::format("{}://{}:{}{}", given.scheme(), HostOf(url),
                      given.port() > 0 ? given.port() : usual_port, given.path())};
}

// Hands each whole line on, and leaves the rest.
absl::Status TakeLines(std::string& text, const HttpClient::Request& request) {
  size_t begin = 0;
  for (size_t end = 0; (end = text.find('\n', begin)) != std::string::npos; begin = end + 1) {
    RETURN_IF_ERROR(request.on_line(std::string_view(text).substr(begin, end - begin)));
  }
  text.erase(0, begin);
  return absl::OkStatus();
}

class CppRestClient final : public HttpClient {
 public:
  explicit CppRestClient(const Options& options)
      : options_(options), client_(BaseOf(options.url), ConfigFor(options)) {}

  absl::StatusOr<Reply> Send(const Request& request) override {
    if (!std::ranges::all_of(request.token, absl::ascii_isgraph)) {
      return absl::InvalidArgumentError("a token is ASCII, without spaces or line breaks");
    }
    const auto transfer = std::make_shared<Transfer>();
    const pplx::cancellation_token_source cancellation;
    try {
      Begin(request, transfer, cancellation.get_token());
    } catch (const std::exception& error) {
      return Unreachable(options_.url, error);
    }
    absl::StatusOr<Reply> reply = Receive(request, *transfer);
    if (!reply.ok()) cancellation.cancel();
    return reply;
  }

 private:
  static absl::Status Unreachable(const std::string& url, const std::exception& error) {
    const auto* http = dynamic_cast<const web::http::http_exception*>(&error);
    const bool handshake = std::string_view(error.what()).ends_with("handshake");
    return absl::UnavailableError(
        fmt::format("cannot reach {}: {}{}", url, error.what(),
                    handshake ? "; is its certificate valid for that name, and its authority known?"
                    : http != nullptr ? " (" + http->error_code().message() + ")"
                                      : ""));
  }

  void Begin(const Request& request, const std::shared_ptr<Transfer>& transfer,
             const pplx::cancellation_token& cancellation) {
    web::http::http_request message(request.method);
    message.set_request_uri(request.target);
    if (!options_.server_name.empty()) message.headers().add("Host", options_.server_name);
    if (!request.token.empty()) message.headers().add("Authorization", "Bearer " + request.token);
    if (!request.body.empty()) message.set_body(request.body, request.content_type);
    message.set_response_stream(concurrency::streams::stdio_ostream<uint8_t>(transfer->sink()));
    // Keeps the sink for as long as anything could write to it.
    message.set_progress_handler([transfer](auto /*direction*/, auto /*bytes*/) {});
    client_.request(message, cancellation)
        .then([transfer](const web::http::http_response& response) {
          transfer->OnHeader(response);
          return response.content_ready();
        })
        .then([transfer, url = options_.url](const pplx::task<web::http::http_response>& done) {
          try {
            done.get();
            transfer->OnEnd(absl::OkStatus());
          } catch (const std::exception& error) {
            transfer->OnEnd(Unreachable(url, error));
          }
        });
  }

  absl::StatusOr<Reply> Receive(const Request& request, Transfer& transfer) const {
    const auto deadline = std::chrono::steady_clock::now() + request.timeout;
    std::string body;
    while (std::optional<Transfer::News> news = transfer.Await(deadline, request.stop)) {
      body += news->reply.body;
      if (request.on_line && news->reply.status == 200) RETURN_IF_ERROR(TakeLines(body, request));
      if (body.size() > request.max_reply_bytes) {
        return absl::OutOfRangeError(
            fmt::format("{} sent more than {} bytes", options_.url, request.max_reply_bytes));
      }
      if (!news->end) continue;
      RETURN_IF_ERROR(*news->end);
      news->reply.body = std::move(body);
      return std::move(news->reply);
    }
    if (request.stop.stop_requested()) return absl::CancelledError("the process is ending");
    return absl::DeadlineExceededError(
        fmt::format("{} did not answer within {} ms", options_.url, request.timeout.count()));
  }

  Options options_;
  web::http::client::http_client client_;
};

}  // namespace

std::string HostOf(const std::string& url) {
  if (!web::uri::validate(url)) return "";
  return std::string(absl::StripSuffix(absl::StripPrefix(web::uri(url).host(), "["), "]"));
}

absl::StatusOr<std::shared_ptr<HttpClient>> HttpClient::Create(const Options& options) {
  static std::once_flag once;
  std::call_once(once, [] { crossplat::threadpool::initialize_with_threads(kPoolThreads); });
  if (!options.url.starts_with("http://") && !options.url.starts_with("https://")) {
    return absl::InvalidArgumentError(
        fmt::format("the address {} must start with http:// or https://", options.url));
  }
  try {
    ssl::context trial(ssl::context::tls_client);
    LoadKeys(options, trial);
    return std::make_shared<CppRestClient>(options);
  } catch (const boost::system::system_error& error) {
    return absl::InvalidArgumentError(
        fmt::format("bad certificate or key for {}: {}", options.url, error.what()));
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(fmt::format("bad address {}: {}", options.url, error.what()));
  }
}

}  // namespace paceline
