#include "operator/api/job_api.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <string_view>
#include <utility>

#include "core/base/status_macros.h"
#include "core/base/utf8.h"
#include "core/spec/text.h"
#include "io/http/url.h"
#include "operator/api/openapi.h"
#include "operator/reconcile/blueprint.h"

namespace paceline::kube {
namespace {

constexpr int kApiThreads = 4;
constexpr size_t kMaxWaitingRequests = 64;

int HttpStatusOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kAborted:
      return 409;
    default:
      return 503;
  }
}

HttpResponse ResponseFor(const absl::StatusOr<Json>& result, int success,
                         const std::string& accept) {
  if (!result.ok()) {
    return JsonError(HttpStatusOf(result.status()), std::string(result.status().message()));
  }
  if (result->is_binary()) {
    const auto& bytes = result->get_binary();
    return {success, "application/octet-stream", {bytes.begin(), bytes.end()}};
  }
  if (result->is_string()) {
    return {success, kTextContentType, ValidUtf8(result->get<std::string>())};
  }
  if (accept.find("yaml") < accept.find("json")) {
    return {success, "application/yaml", DumpYaml(*result)};
  }
  return {.status = success, .body = Dump(*result, 2) + "\n"};
}

}  // namespace

JobApi::JobApi(Client& client, FilePods& file_pods, std::string ns)
    : client_(client), file_pods_(file_pods), ns_(std::move(ns)) {
  for (int i = 0; i < kApiThreads; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  }
}

std::vector<HttpServer::Route> JobApi::Routes() {
  std::vector<HttpServer::Route> routes = {
      {"GET", "/openapi.json", [](const HttpRequest&, const HttpServer::Respond& respond) {
         respond({.body = kOpenApiDocument});
       }}};
  for (const JobRoute& route : JobRoutes()) {
    routes.push_back(
        {route.method, route.path, Blocking([this, &route](const auto& request) {
           if (route.method != std::string_view("PUT") && request.body.size() > kMaxJobBytes) {
             return JsonError(413, fmt::format("the body exceeds {} bytes", kMaxJobBytes));
           }
           return ResponseFor(Serve(route, request), route.success, request.accept);
         })});
  }
  return routes;
}

HttpServer::Route JobApi::Guard(const std::string& path,
                                const std::function<HttpResponse()>& answer) {
  return {"GET", path, Blocking([this, path, answer](const HttpRequest& request) {
            const absl::StatusOr<Caller> caller =
                Caller::Authenticate(client_, request.authorization);
            const absl::Status allowed = caller.ok() ? caller->RequirePath(path) : caller.status();
            return allowed.ok() ? answer() : ResponseFor(allowed, 0, "");
          })};
}

HttpServer::Handler JobApi::Blocking(const std::function<HttpResponse(const HttpRequest&)>& serve) {
  return [this, serve](const HttpRequest& request, const HttpServer::Respond& respond) {
    const std::scoped_lock lock(mutex_);
    if (waiting_.size() >= kMaxWaitingRequests) {
      return respond(JsonError(503, "too many requests are waiting; try again"));
    }
    waiting_.emplace_back([serve, request, respond] {
      try {
        respond(serve(request));
      } catch (const std::exception& error) {
        respond(JsonError(500, error.what()));
      }
    });
    added_.notify_one();
  };
}

void JobApi::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
    const std::function<void()> work = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    work();
    lock.lock();
  }
}

absl::StatusOr<Json> JobApi::Serve(const JobRoute& route, const HttpRequest& request) {
  ASSIGN_OR_RETURN(const Caller caller, Caller::Authenticate(client_, request.authorization));
  const std::vector<std::string>& names = request.wildcards;
  for (const std::string& name : names | std::views::take(2)) {
    if (name.size() <= 63 && spec::IsDnsLabel(name)) continue;
    return absl::InvalidArgumentError(spec::Quote(name) + " cannot name a namespace or a job");
  }
  const auto query = ParseQuery(request.query);
  if (!query) return absl::InvalidArgumentError("the query is malformed, or repeats a parameter");
  for (const auto& [name, value] : *query) {
    if (std::ranges::count(route.query, name) > 0) continue;
    return absl::InvalidArgumentError("this route takes no parameter " + spec::Quote(name));
  }
  const std::string& ns = names.empty() ? ns_ : names[0];
  if (!ns_.empty() && ns != ns_) {
    return absl::PermissionDeniedError("this operator serves only the namespace " + ns_);
  }
  return route.serve({client_, caller, file_pods_, ns, names.size() > 1 ? names[1] : "",
                      names.size() > 2 ? names[2] : "", *query, request.body});
}

}  // namespace paceline::kube
