#include "cli/remote/api_client.h"

#include <fmt/core.h>

#include <chrono>
#include <cstdlib>
#include <optional>
#include <set>
#include <string_view>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "cli/help.h"
#include "cli/remote/kube_session.h"
#include "core/base/printable.h"
#include "core/base/status_macros.h"
#include "core/spec/limits.h"
#include "core/spec/text.h"
#include "io/http/client.h"
#include "io/http/url.h"
#include "io/posix/disk.h"
#include "io/posix/socket.h"
#include "io/tls/encryption.h"

namespace paceline {
namespace {

constexpr std::string_view kHowToReach = "`paceline submit --help` shows how to reach the API";
// A pod may have to pull its image, and its volume to leave another node first.
constexpr auto kLongestWait = std::chrono::minutes(10);
constexpr auto kQuietWait = std::chrono::seconds(10);
constexpr auto kTimeBetweenCalls = std::chrono::milliseconds(400);
constexpr auto kFileCallTimeout = std::chrono::minutes(5);

// By the time the server refuses a request in plain text, its token has crossed the network.
absl::Status CheckIsPrivate(const std::string& url) {
  ASSIGN_OR_RETURN(const std::optional<pb::Encryption> setting, EncryptionFromEnvironment());
  if (!url.starts_with("http://") || setting == pb::ENCRYPTION_NONE || IsLoopback(HostOf(url))) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      fmt::format("{} would get your token unencrypted. Use https://, or on a network that you "
                  "trust set {}=none. {}",
                  url, kEncryptionVariable, kHowToReach));
}

absl::Status CheckIsName(const std::string& name) {
  if (spec::IsDnsLabel(name)) return absl::OkStatus();
  return absl::InvalidArgumentError(spec::Quote(name) + " cannot name a namespace or a job");
}

std::string PathOf(const ApiRequest& request, const std::string& ns, const std::string& job) {
  if (request.all_namespaces) return "/v1/jobs";
  return fmt::format("/v1/namespaces/{}/jobs{}{}", ns, request.job ? "/" + job : "", request.route);
}

absl::StatusCode CodeOfAnswer(int status) {
  switch (status) {
    case 403:
      return absl::StatusCode::kPermissionDenied;
    case 404:
      return absl::StatusCode::kNotFound;
    case 409:
      return absl::StatusCode::kAlreadyExists;
    default:
      return status >= 500 ? absl::StatusCode::kUnavailable : absl::StatusCode::kInvalidArgument;
  }
}

class OperatorApi final : public ApiClient {
 public:
  OperatorApi(std::string ns, std::shared_ptr<HttpClient> http, std::string token)
      : ApiClient(std::move(ns)), http_(std::move(http)), token_(std::move(token)) {}

 private:
  absl::StatusOr<std::string> Send(const ApiRequest& request) override {
    HttpClient::Request http{
        .method = request.method,
        .target = absl::StrReplaceAll(PathOf(request, ns(), request.job.value_or("")),
                                      {{"*", PercentEncode(request.item)}}),
        .token = token_,
        .body = request.body};
    char separator = '?';
    for (const auto& [name, value] : request.query) {
      http.target += std::exchange(separator, '&') + name + "=" + PercentEncode(value);
    }
    if (!request.item.empty()) {
      http.content_type = "application/octet-stream";
      http.timeout = kFileCallTimeout;
    }
    absl::StatusOr<HttpClient::Reply> reply = http_->Send(http);
    RETURN_IF_ERROR(WithAdvice(reply.status(), kHowToReach));
    if (reply->status / 100 == 2) return std::move(reply->body);
    const std::string reason = kube::TextAt(kube::ParseJson(reply->body), "error");
    return absl::Status(
        CodeOfAnswer(reply->status),
        reason.empty() ? fmt::format("the server answered {}", reply->status) : reason);
  }

  std::shared_ptr<HttpClient> http_;
  std::string token_;
};

class DirectApi final : public ApiClient {
 public:
  explicit DirectApi(std::unique_ptr<KubeSession> session)
      : ApiClient(session->ns()), session_(std::move(session)) {}

 private:
  absl::StatusOr<std::string> Send(const ApiRequest& request) override {
    kube::JobCall call = session_->CallOn(request.job.value_or(""));
    if (request.all_namespaces) call.ns.clear();
    call.item = request.item;
    call.query = request.query;
    call.body = request.body;
    const std::string path = PathOf(request, "*", "*");
    for (const kube::JobRoute& route : kube::JobRoutes()) {
      if (route.path != path || std::string_view(route.method) != request.method) continue;
      ASSIGN_OR_RETURN(const kube::Json answer, route.serve(call));
      if (answer.is_string()) return answer.get<std::string>();
      if (!answer.is_binary()) return kube::Dump(answer);
      return std::string(answer.get_binary().begin(), answer.get_binary().end());
    }
    return absl::InternalError("the job API has no route " + path);
  }

  std::unique_ptr<KubeSession> session_;
};

absl::StatusOr<std::unique_ptr<ApiClient>> OpenOperatorApi(const ClusterAddress& cluster) {
  std::string token;
  if (!cluster.token_file.empty()) {
    ASSIGN_OR_RETURN(token, ReadInput(cluster.token_file, kMaxSpecBytes));
  } else if (const char* given = std::getenv(kApiTokenVariable)) {
    token = given;
  } else {
    return absl::InvalidArgumentError(fmt::format(
        "give a Kubernetes token with --token-file, or set {}. `kubectl create token` makes one",
        kApiTokenVariable));
  }
  absl::StripAsciiWhitespace(&token);
  RETURN_IF_ERROR(CheckIsPrivate(cluster.server));
  HttpClient::Options options{.url = cluster.server};
  const char* authority = cluster.tls_authority_file.empty() ? std::getenv(kApiAuthorityVariable)
                                                             : cluster.tls_authority_file.c_str();
  if (authority != nullptr) {
    ASSIGN_OR_RETURN(options.authority, ReadInput(authority, kMaxSpecBytes));
  }
  ASSIGN_OR_RETURN(std::shared_ptr<HttpClient> http, HttpClient::Create(options));
  return std::make_unique<OperatorApi>(cluster.ns.empty() ? "default" : cluster.ns, std::move(http),
                                       std::move(token));
}

}  // namespace

absl::StatusOr<std::unique_ptr<ApiClient>> ApiClient::Open(const ClusterAddress& cluster) {
  if (!cluster.server.empty() && !cluster.names_kubeconfig()) return OpenOperatorApi(cluster);
  // Or the command would act as another user than the one who was asked for.
  if (!cluster.token_file.empty()) {
    return absl::InvalidArgumentError("--token-file is for the job API: give --server too");
  }
  ASSIGN_OR_RETURN(std::unique_ptr<KubeSession> session, KubeSession::Open(cluster));
  return std::make_unique<DirectApi>(std::move(session));
}

absl::StatusOr<std::string> ApiClient::Call(const ApiRequest& request) {
  RETURN_IF_ERROR(CheckIsName(ns_));
  if (request.job) RETURN_IF_ERROR(CheckIsName(*request.job));
  return Send(request);
}

absl::StatusOr<kube::Json> ApiClient::CallForJson(const ApiRequest& request) {
  ASSIGN_OR_RETURN(const std::string text, Call(request));
  kube::Json json = kube::ParseJson(text);
  if (!json.is_object()) return absl::InvalidArgumentError("the server is not the job API");
  return json;
}

absl::StatusOr<std::string> ApiClient::CallPatiently(const ApiRequest& request) {
  const Time start = kube::Now();
  for (std::set<std::string> said;; std::this_thread::sleep_for(kTimeBetweenCalls)) {
    absl::StatusOr<std::string> answer = Call(request);
    const Duration waited = kube::Now() - start;
    if (!MayPass(answer.status()) || waited > kLongestWait) return answer;
    const std::string reason(answer.status().message());
    if (waited > kQuietWait && said.insert(reason).second) {
      fmt::print(stderr, "waiting: {}\n", PrintableLines(reason));
    }
  }
}

bool MayPass(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
}

}  // namespace paceline
