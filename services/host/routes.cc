#include "services/host/routes.h"

#include <string>
#include <utility>

#include "core/spec/json.h"
#include "io/http/url.h"

namespace paceline {
namespace {

using Respond = HttpServer::Respond;

// Prometheus can give each of its targets another query, but not another header.
bool MayScrape(const HttpRequest& request, const Token& token, const std::string& status_token) {
  if (status_token.empty() || request.from_loopback) return true;
  const auto query = ParseQuery(request.query);
  return token.Authorizes(request.authorization) ||
         (query && query->contains("token") && Token(status_token).Matches(query->at("token")));
}

}  // namespace

std::vector<HttpServer::Route> ProcessRoutes(const StatusBoard& board, Network& network,
                                             const Token& token, const std::string& status_token,
                                             const ReadGpuMemory& gpu_memory) {
  return {
      {"GET", "/healthz",
       [&board](const HttpRequest&, const Respond& reply) {
         const std::string stuck = board.stuck();
         reply(stuck.empty() ? TextLine(200, "ok") : TextLine(503, "stuck: " + stuck));
       },
       /*is_probe=*/true},
      {"GET", "/readyz",
       [&board](const HttpRequest&, const Respond& reply) {
         const bool ready = board.status().ready() && board.stuck().empty();
         reply(ready ? TextLine(200, "ok") : TextLine(503, "not ready: see /v1/status"));
       },
       /*is_probe=*/true},
      {"GET", "/metrics",
       [=, &board, &network](const HttpRequest& request, const Respond& reply) {
         if (!MayScrape(request, token, status_token)) {
           return reply(JsonError(401, "add ?token= and the TrainingJob's uid"));
         }
         reply({200, kMetricsContentType, Metrics(*board.notice(), network, gpu_memory)});
       }},
      {"GET", "/v1/status",
       WithToken(token,
                 [&board](const HttpRequest&, const Respond& reply) {
                   reply(JsonResponse(200, board.status()));
                 })},
  };
}

HttpServer::Handler WithToken(const Token& token, HttpServer::Handler handler) {
  return [token, handler = std::move(handler)](const HttpRequest& request, Respond reply) {
    if (token.Authorizes(request.authorization)) return handler(request, std::move(reply));
    reply(JsonError(401, "send the job's token as `Authorization: Bearer <token>`"));
  };
}

HttpResponse JsonResponse(int status, const google::protobuf::Message& body) {
  return {.status = status, .body = ToJson(body, 2) + "\n"};
}

}  // namespace paceline
