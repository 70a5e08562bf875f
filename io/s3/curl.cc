#include "io/s3/curl.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "core/runtime/work.h"

namespace paceline::s3 {
namespace {

// Several times the largest that is asked for.
constexpr size_t kMaxReplyBytes = 256 << 20;

using Clock = std::chrono::steady_clock;

// One request on one of libcurl's handles.
class Exchange {
 public:
  Exchange(CURL* handle, const Curl::Request& request) : handle_(handle), request_(request) {
    curl_easy_reset(handle_);
    Set(CURLOPT_URL, request.url.c_str());
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_PATH_AS_IS, 1L);
    // S3's speed comes from several connections, and not from streams within one.
    Set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_BUFFERSIZE, 512L << 10);
    Set(CURLOPT_UPLOAD_BUFFERSIZE, 512L << 10);
    Set(CURLOPT_ERRORBUFFER, error_.data());
    if (!request.uses_proxy) Set(CURLOPT_PROXY, "");
    for (const char* variable : {"SSL_CERT_FILE", "AWS_CA_BUNDLE"}) {
      const char* path = std::getenv(variable);
      if (path != nullptr && *path != '\0') Set(CURLOPT_CAINFO, path);
    }
    SetMethod();
    SetHeaders();
    Set(CURLOPT_WRITEFUNCTION, &OnBody);
    Set(CURLOPT_WRITEDATA, this);
    Set(CURLOPT_XFERINFOFUNCTION, &OnProgress);
    Set(CURLOPT_XFERINFODATA, this);
    Set(CURLOPT_NOPROGRESS, 0L);
  }

  absl::StatusOr<Curl::Reply> Perform() && {
    const CURLcode code = curl_easy_perform(handle_);
    if (code == CURLE_ABORTED_BY_CALLBACK) {
      return absl::UnavailableError(
          fmt::format("no answer for {:g} seconds", ToSeconds(request_.stall)));
    }
    if (code != CURLE_OK) {
      return absl::UnavailableError(error_[0] != '\0' ? error_.data() : curl_easy_strerror(code));
    }
    curl_easy_getinfo(handle_, CURLINFO_RESPONSE_CODE, &reply_.status);
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(handle_, CURLH_HEADER, -1, header)) != nullptr;) {
      reply_.headers[absl::AsciiStrToLower(header->name)] = header->value;
    }
    return std::move(reply_);
  }

 private:
  void Set(CURLoption option, auto value) { curl_easy_setopt(handle_, option, value); }

  void SetMethod() {
    if (request_.method == "HEAD") return Set(CURLOPT_NOBODY, 1L);
    Set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    if (request_.method != "PUT" && request_.method != "POST") return;
    Set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_.body.size()));
    Set(CURLOPT_POSTFIELDS, request_.body.empty() ? "" : request_.body.data());
  }

  void SetHeaders() {
    for (const std::string& header : request_.headers) {
      headers_.reset(curl_slist_append(headers_.release(), header.c_str()));
    }
    Set(CURLOPT_HTTPHEADER, headers_.get());
    const Curl::Signer& signer = request_.signer;
    if (signer.key_id.empty()) return;
    Set(CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:s3", signer.region).c_str());
    Set(CURLOPT_USERNAME, signer.key_id.c_str());
    Set(CURLOPT_PASSWORD, signer.secret.c_str());
  }

  static size_t OnBody(const char* data, size_t /*one*/, size_t bytes, Exchange* self) {
    if (self->reply_.body.size() + bytes > kMaxReplyBytes) return CURL_WRITEFUNC_ERROR;
    self->reply_.body.append(data, bytes);
    return bytes;
  }

  // libcurl calls it at least once a second.
  static int OnProgress(Exchange* self, curl_off_t /*to_get*/, curl_off_t got,
                        curl_off_t /*to_send*/, curl_off_t sent) {
    if (got + sent > self->moved_) {
      CountWork(got + sent - std::exchange(self->moved_, got + sent));
      self->moved_at_ = Clock::now();
    }
    const Curl::Request& request = self->request_;
    return request.stop.stop_requested() || Clock::now() - self->moved_at_ > request.stall ? 1 : 0;
  }

  CURL* handle_;
  const Curl::Request& request_;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr,
                                                                       curl_slist_free_all};
  std::array<char, CURL_ERROR_SIZE> error_{};
  Curl::Reply reply_;
  curl_off_t moved_ = 0;
  Clock::time_point moved_at_ = Clock::now();
};

}  // namespace

Curl::Curl() { curl_global_init(CURL_GLOBAL_DEFAULT); }

Curl::~Curl() {
  for (CURL* handle : idle_) curl_easy_cleanup(handle);
}

absl::StatusOr<Curl::Reply> Curl::Send(const Request& request) {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) idle_.push_back(curl_easy_init());
  CURL* handle = idle_.back();
  idle_.pop_back();
  lock.unlock();

  absl::StatusOr<Reply> reply = Exchange(handle, request).Perform();
  curl_easy_reset(handle);  // It must not keep pointers into the exchange.
  lock.lock();
  idle_.push_back(handle);
  return reply;
}

}  // namespace paceline::s3
