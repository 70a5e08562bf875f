#include "operator/kube/client.h"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <utility>

#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/base/utf8.h"

namespace paceline::kube {
namespace {

using namespace std::chrono_literals;

constexpr int kAttempts = 5;
constexpr Duration kBurst = 2s;
constexpr Duration kReloadInterval = 30s;
constexpr std::chrono::seconds kLongestRetryAfter = 10s;
constexpr size_t kMaxErrorBytes = 2048;

absl::StatusCode CodeOf(int64_t http_status, const std::string& reason) {
  switch (http_status) {
    case 400:
    case 422:
      return absl::StatusCode::kInvalidArgument;
    case 401:
      return absl::StatusCode::kUnauthenticated;
    case 403:
      return absl::StatusCode::kPermissionDenied;
    case 404:
      return absl::StatusCode::kNotFound;
    case 409:
      return reason == "AlreadyExists" ? absl::StatusCode::kAlreadyExists
                                       : absl::StatusCode::kAborted;
    case 410:
      return absl::StatusCode::kFailedPrecondition;
    default:
      return absl::StatusCode::kUnavailable;
  }
}

absl::Status ErrorOf(int64_t http_status, const Json& status) {
  const std::string message = TextAt(status, "message");
  return {CodeOf(http_status, TextAt(status, "reason")),
          message.empty() ? fmt::format("the API server answered {}", http_status)
                          : Abridge(message, kMaxErrorBytes)};
}

}  // namespace

absl::StatusOr<Credentials> Client::CurrentCredentials() {
  ASSIGN_OR_RETURN(Session session, CurrentSession(/*reload=*/false));
  return std::move(session.credentials);
}

absl::StatusOr<std::string> Client::GetText(const std::string& path) {
  return Send({.target = path}, options_.timeout);
}

absl::StatusOr<Json> Client::Apply(const Resource& resource, Json object) {
  object["apiVersion"] = resource.api_version;
  object["kind"] = resource.kind;
  const std::string path =
      resource.Path(TextAt(object, "metadata", "namespace"), TextAt(object, "metadata", "name"));
  return Call("PATCH", path + "?fieldManager=paceline&force=true", object,
              "application/apply-patch+yaml");
}

absl::StatusOr<Json> Client::Patch(const std::string& path, const Json& patch, bool strategic) {
  return Call(
      "PATCH", path, patch,
      strategic ? "application/strategic-merge-patch+json" : "application/merge-patch+json");
}

absl::StatusOr<Json> Client::Delete(const std::string& path, const Json& preconditions,
                                    std::optional<int64_t> grace_seconds) {
  Json options = {{"propagationPolicy", "Background"}, {"preconditions", preconditions}};
  if (grace_seconds) options["gracePeriodSeconds"] = *grace_seconds;
  return Call("DELETE", path, options);
}

absl::Status Client::Watch(const std::string& path, Duration timeout,
                           const std::function<absl::Status(const Json&)>& on_event) {
  const auto on_line = [&](std::string_view line) {
    const Json event = ParseJson(line);
    if (!At(event, "object").is_object()) return absl::UnavailableError("a watch sent no object");
    if (TextAt(event, "type") != "ERROR") return on_event(event);
    return ErrorOf(IntegerAt(event, "object", "code").value_or(0), event["object"]);
  };
  return Send({.target = path, .on_line = on_line}, timeout).status();
}

absl::StatusOr<Json> Client::Call(const char* method, const std::string& path, const Json& body,
                                  const char* content_type) {
  ASSIGN_OR_RETURN(const std::string text, Send({.method = method,
                                                 .target = path,
                                                 .body = body.is_null() ? "" : Dump(body),
                                                 .content_type = content_type},
                                                options_.timeout));
  Json reply = ParseJson(text);
  if (!reply.is_object()) return absl::UnavailableError("the API server's answer is not an object");
  return reply;
}

absl::StatusOr<std::string> Client::Send(HttpClient::Request request, Duration timeout) {
  request.stop = options_.stop;
  const Time deadline = Now() + timeout;
  bool reloaded = false;
  for (int attempt = 1;; ++attempt) {
    ASSIGN_OR_RETURN(const Session session, CurrentSession(reloaded));
    request.token = session.credentials.token;
    SleepUntil(TakeTurn(), options_.stop);
    request.timeout = std::chrono::ceil<std::chrono::milliseconds>(deadline - Now());
    absl::StatusOr<HttpClient::Reply> reply = session.http->Send(request);
    if (options_.on_reply) options_.on_reply(request.method, reply.ok() ? reply->status : 0);
    RETURN_IF_ERROR(reply.status());
    if (reply->status / 100 == 2) return std::move(reply->body);
    if (reply->status == 401 && !std::exchange(reloaded, true)) continue;

    const Time again = Now() + std::min(reply->retry_after.value_or(1s), kLongestRetryAfter);
    if (reply->status != 429 || attempt >= kAttempts || again >= deadline ||
        !SleepUntil(again, options_.stop)) {
      return ErrorOf(reply->status, ParseJson(reply->body));
    }
  }
}

absl::StatusOr<Client::Session> Client::CurrentSession(bool reload) {
  const std::scoped_lock lock(mutex_);
  const std::optional<absl::Time>& expires = session_.credentials.expires;
  const bool is_fresh = expires ? absl::Now() < *expires : Now() < reload_at_;
  if (session_.http && !reload && is_fresh) return session_;
  reload_at_ = Now() + kReloadInterval;
  absl::StatusOr<Credentials> credentials = options_.credentials();
  if (!credentials.ok() && session_.http && !expires) return session_;  // A half-written file.
  RETURN_IF_ERROR(credentials.status());
  if (!session_.http || credentials->server != session_.credentials.server) {
    ASSIGN_OR_RETURN(session_.http, HttpClient::Create(credentials->server));
  }
  session_.credentials = *std::move(credentials);
  return session_;
}

Time Client::TakeTurn() {
  const std::scoped_lock lock(mutex_);
  next_turn_ = std::max(next_turn_, Now() - kBurst) + FromSeconds(1 / options_.calls_per_second);
  return next_turn_;
}

bool SleepUntil(Time time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_until(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace paceline::kube
