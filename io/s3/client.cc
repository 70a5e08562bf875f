#include "io/s3/client.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/str_replace.h"
#include "core/base/status_macros.h"
#include "core/base/utf8.h"
#include "core/checkpoint/sha256.h"
#include "io/http/url.h"
#include "io/s3/xml.h"
#include "io/token.h"

namespace paceline::s3 {
namespace {

constexpr Duration kFirstBackoff = std::chrono::milliseconds(25);
constexpr Duration kLongestBackoff = std::chrono::seconds(2);
constexpr size_t kMaxQuotedBytes = 300;

absl::StatusCode CodeOf(const std::string& method, long status, const std::string& code) {
  using enum absl::StatusCode;
  if (status == 404 && code != "NoSuchBucket") {
    // A proxy whose store is down may say 404 too, and nothing is lost for that.
    const bool is_missing = code == "NoSuchKey" || code == "NoSuchUpload" || method == "HEAD";
    return is_missing ? kNotFound : kUnavailable;
  }
  if (status == 412) return kFailedPrecondition;
  if (status == 416) return kOutOfRange;
  // The first is a multipart upload that has failed after its headers were sent.
  const bool may_pass = status == 200 || status == 408 || status == 409 || status == 429 ||
                        (status >= 500 && status != 501) || code == "RequestTimeout" ||
                        code == "IncompleteBody" || code == "XAmzContentSHA256Mismatch";
  return may_pass ? kUnavailable : kPermissionDenied;
}

absl::Status StatusOf(const Client::Call& call, const Curl::Reply& reply,
                      const Credentials& credentials) {
  const bool is_success = reply.status / 100 == 2;
  if (is_success && call.method != "POST") return absl::OkStatus();
  const Xml xml = ParseXml(reply.body);
  const std::string code = xml.get("Error.Code", "");
  if (is_success && code.empty()) return absl::OkStatus();

  std::string text = code.empty() ? fmt::format("HTTP {}", reply.status)
                                  : fmt::format("{}: {}", code, xml.get("Error.Message", ""));
  // Some stores quote what they were sent.
  for (const std::string& secret : {credentials.token, credentials.secret, credentials.key_id}) {
    if (!secret.empty()) text = absl::StrReplaceAll(text, {{secret, "***"}});
  }
  text = Abridge(text, kMaxQuotedBytes);
  if (credentials.key_id.empty() && (reply.status == 401 || reply.status == 403)) {
    text += " (no credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)";
  }
  return {CodeOf(call.method, reply.status, code), text};
}

}  // namespace

Client::Client(std::string bucket, Settings settings, std::stop_token stop)
    : bucket_(std::move(bucket)),
      endpoint_(settings.endpoint),
      stop_(std::move(stop)),
      region_(settings.region),
      credentials_(curl_, std::move(settings)) {}

absl::StatusOr<Curl::Reply> Client::Send(const Call& call, Duration patience) {
  using Clock = std::chrono::steady_clock;
  std::optional<Clock::time_point> deadline;
  bool was_refused = false;
  for (Duration backoff = kFirstBackoff;; backoff = std::min(2 * backoff, kLongestBackoff)) {
    absl::StatusOr<Curl::Reply> reply = Attempt(call, patience / 2);
    // Expired credentials have many names, and none in an answer to HEAD. So any refusal gets one
    // more attempt, which also uses the region that the refusal may have named.
    if (absl::IsPermissionDenied(reply.status()) && !std::exchange(was_refused, true)) {
      credentials_.Forget();
      continue;
    }
    if (!absl::IsUnavailable(reply.status())) return reply;
    deadline = deadline.value_or(Clock::now() + patience / 2);
    // At random, so that processes that were throttled together do not come back together.
    const Duration pause(RandomId() % backoff.count());
    if (Clock::now() + pause >= *deadline || stop_.stop_requested()) return reply;
    std::this_thread::sleep_for(pause);
  }
}

absl::StatusOr<Curl::Reply> Client::Attempt(const Call& call, Duration stall) {
  Curl::Request request{.method = call.method,
                        .headers = call.headers,
                        .body = call.body,
                        .stall = stall,
                        .stop = stop_};
  ASSIGN_OR_RETURN(const Credentials credentials, credentials_.Get(request));
  std::unique_lock lock(mutex_);
  request.signer = {region_, credentials.key_id, credentials.secret};
  lock.unlock();
  request.url = UrlOf(call, request.signer.region);
  request.headers.push_back("x-amz-content-sha256: " + Sha256().Add(call.body).Finish());
  if (!credentials.token.empty()) {
    request.headers.push_back("x-amz-security-token: " + credentials.token);
  }
  if (call.method == "PUT" || call.method == "POST") {
    request.headers.emplace_back("Content-Type: application/octet-stream");
  }

  ASSIGN_OR_RETURN(Curl::Reply reply, curl_.Send(request));
  absl::Status status = StatusOf(call, reply, credentials);
  if (status.ok()) return reply;
  for (const std::string& region :
       {ParseXml(reply.body).get("Error.Region", ""), reply.headers["x-amz-bucket-region"]}) {
    const std::scoped_lock correcting(mutex_);
    if (IsRegion(region)) region_ = region;
  }
  return status;
}

std::string Client::UrlOf(const Call& call, const std::string& region) const {
  // AWS's certificate does not cover a bucket whose name has dots.
  const bool is_in_host = endpoint_.empty() && bucket_.find_first_of("._") == std::string::npos;
  std::string url = !endpoint_.empty()
                        ? endpoint_
                        : "https://" + (is_in_host ? bucket_ + "." : "") + AwsHost("s3", region);
  if (!is_in_host) url += "/" + bucket_;
  if (is_in_host || !call.key.empty()) {
    url += "/" + absl::StrReplaceAll(PercentEncode(call.key), {{"%2F", "/"}});
  }
  char separator = '?';
  for (const auto& [name, value] : call.query) {
    url += fmt::format("{}{}={}", std::exchange(separator, '&'), name, PercentEncode(value));
  }
  return url;
}

}  // namespace paceline::s3
