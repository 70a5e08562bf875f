#include "operator/service.h"

#include <fmt/core.h>

#include <memory>
#include <stop_token>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "core/base/status_macros.h"
#include "io/http/server.h"
#include "io/log.h"
#include "io/posix/event_loop.h"
#include "io/posix/socket.h"
#include "io/token.h"
#include "operator/api/job_api.h"
#include "operator/control/controller.h"
#include "operator/keys.h"
#include "operator/kube/election.h"
#include "operator/upload/pieces.h"

namespace paceline::kube {
namespace {

// Well within a lease's term, so that one slow call does not lose it.
constexpr Duration kLeaseCallTimeout = std::chrono::seconds(3);
constexpr auto kPieceOfResultTimeout = std::chrono::minutes(5);
constexpr Duration kTimeBetweenTries = std::chrono::seconds(1);

std::vector<HttpServer::Route> ProbeRoutes(const Controller& controller) {
  using Respond = HttpServer::Respond;
  return {
      {"GET", "/healthz",
       [](const HttpRequest&, const Respond& reply) { reply(TextLine(200, "ok")); },
       /*is_probe=*/true},
      {"GET", "/readyz",
       [&](const HttpRequest&, const Respond& reply) {
         reply(controller.ready() ? TextLine(200, "ok") : TextLine(503, "not ready: see the log"));
       },
       /*is_probe=*/true},
  };
}

// Waits for an API server that is away, and for rights that are only just being granted.
absl::StatusOr<OperatorKeys> AwaitKeys(Client& client, const std::string& ns,
                                       const std::string& name, EventLoop& loop,
                                       const std::stop_token& stop) {
  for (std::string complaint; !stop.stop_requested(); loop.RunOnce(Now() + kTimeBetweenTries)) {
    absl::StatusOr<OperatorKeys> keys = ShareKeys(client, ns, name);
    if (keys.ok() || absl::IsFailedPrecondition(keys.status())) return keys;
    const std::string problem(keys.status().message());
    if (std::exchange(complaint, problem) != problem) LogWarning("cannot get its keys: " + problem);
  }
  return absl::CancelledError();
}

HttpServer::Options ServerOptions(const OperatorOptions& options, const std::string& home,
                                  const Authority& authority) {
  const std::string service = "paceline-api." + home;
  std::vector<std::string> names = {kOperatorServerName,
                                    "paceline-api",
                                    service,
                                    service + ".svc",
                                    service + ".svc.cluster.local",
                                    Hostname(),
                                    options.host};
  names.insert(names.end(), options.tls_names.begin(), options.tls_names.end());
  const TlsKeys keys = authority.Issue(std::move(names));
  // A forwarded port arrives on loopback, through the API server's own TLS.
  return {.host = HostToListenOn(options.host),
          .certificate = keys.certificate,
          .key = keys.key,
          .admits_plain = [required = options.requires_tls](bool from_loopback) {
            return from_loopback || !required;
          }};
}

}  // namespace

absl::StatusOr<ExitStatus> RunOperator(const OperatorOptions& options) {
  NameLog("operator");
  std::stop_source stop;
  EventLoop loop;
  const TerminationSignals signals(loop, [&](int /*signal*/) { stop.request_stop(); });
  const absl::StatusOr<Credentials> loaded = LoadCredentials(options.kubeconfig);
  if (!loaded.ok()) {
    return absl::Status(
        loaded.status().code(),
        std::string(loaded.status().message()) +
            ". Give --kubeconfig a file that kubectl can use, or install the Helm chart");
  }
  const Credentials& credentials = *loaded;
  RETURN_IF_ERROR(HttpClient::Create(credentials.server).status());

  // Each has a rate of its own, so that neither callers nor a large job can starve the rest.
  Metrics metrics;
  const auto client_for = [&](const char* purpose, Client::Options settings) {
    settings.credentials = [&options] { return LoadCredentials(options.kubeconfig); };
    settings.on_reply = std::bind_front(&Metrics::CountApiCall, &metrics, purpose);
    return Client(std::move(settings));
  };
  Client watcher =
      client_for("watch", {.stop = stop.get_token(), .timeout = std::chrono::minutes(1)});
  Client writer = client_for("reconcile", {.stop = stop.get_token()});
  Client proxy = client_for("api", {.stop = stop.get_token()});
  Client campaigner = client_for("lease", {.timeout = kLeaseCallTimeout});

  const std::string home = options.lease_ns.empty() ? credentials.home : options.lease_ns;
  Defaults defaults = options.defaults;
  defaults.operator_ns = home;
  if (!ParseJson(defaults.metrics_from).is_array()) {
    return absl::InvalidArgumentError("--metrics-from must be a JSON list of NetworkPolicy peers");
  }
  const absl::StatusOr<OperatorKeys> keys =
      AwaitKeys(campaigner, home, options.lease_name + "-authority", loop, stop.get_token());
  if (stop.stop_requested()) return kExitSucceeded;
  RETURN_IF_ERROR(keys.status());

  Election election(campaigner, {.ns = home,
                                 .name = options.lease_name,
                                 .identity = fmt::format("{}_{:016x}", Hostname(), RandomId())});
  const absl::Cleanup resign = [&] { election.Resign(); };
  Controller controller(
      watcher, writer, metrics,
      {options.ns, defaults, keys->of_jobs, [&] { return election.leading(); }, stop.get_token()});
  FilePods file_pods(proxy, {.key = keys->of_file_pods,
                             .image = defaults.image,
                             .image_pull_secrets = defaults.image_pull_secrets,
                             .address_of = [](const Json& pod) {
                               return Address{TextAt(pod, "status", "podIP"), kHttpPort}.ToString();
                             }});
  JobApi api(proxy, file_pods, options.ns);
  const absl::Cleanup stop_threads = [&] { stop.request_stop(); };

  HttpServer::Options serving = ServerOptions(options, home, keys->own);
  serving.port = options.http_port;
  std::vector<HttpServer::Route> routes = ProbeRoutes(controller);
  routes.push_back(api.Guard("/metrics", [&] {
    return HttpResponse{200, kMetricsContentType, metrics.Scrape(controller.Readings())};
  }));
  ASSIGN_OR_RETURN(const auto probes, HttpServer::Start(serving, std::move(routes)));
  LogInfo(fmt::format("watching {}; probes and metrics are on port {}", credentials.server.url,
                      probes->port()));
  std::unique_ptr<HttpServer> api_server;
  if (options.api_port) {
    serving.port = *options.api_port;
    serving.certificate_file = options.tls_certificate_file;
    serving.key_file = options.tls_key_file;
    serving.write_timeout = kPieceOfResultTimeout;
    serving.max_body_bytes = kUploadPieceBytes;
    ASSIGN_OR_RETURN(api_server, HttpServer::Start(serving, api.Routes()));
    LogInfo(fmt::format("the job API is on port {}", api_server->port()));
  }

  const std::jthread campaign(
      [&] { election.Run(stop.get_token(), [&] { controller.ReconcileAll(); }); });
  while (!stop.stop_requested()) loop.RunOnce(kNever);
  return kExitSucceeded;
}

}  // namespace paceline::kube
