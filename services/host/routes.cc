#include "services/host/routes.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <string>
#include <utility>

#include "core/spec/json.h"
#include "io/posix/memory.h"

namespace paceline {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;
using Respond = HttpServer::Respond;

template <typename Number>
prometheus::ClientMetric Sample(Number value,
                                std::vector<prometheus::ClientMetric::Label> labels = {}) {
  prometheus::ClientMetric metric{.label = std::move(labels)};
  metric.gauge.value = metric.counter.value = static_cast<double>(value);
  return metric;
}

std::string Metrics(const pb::Status& status, Network& network) {
  std::vector<MetricFamily> families;
  const auto gauge = [&](const char* name, const char* help, auto value) {
    families.push_back({name, help, MetricType::Gauge, {Sample(value)}});
  };
  gauge("paceline_step", "The last step that this process knows to be committed.", status.step());
  gauge("paceline_generation", "Starts from a checkpoint so far.", status.generation());
  gauge("paceline_ready", "Whether this process is playing its part.", status.ready());
  if (status.has_loss()) gauge("paceline_loss", "The last step's loss.", status.loss());
  if (status.has_staleness()) {
    gauge("paceline_staleness", "By how many steps the last push's weights were old.",
          status.staleness());
  }
  if (status.has_workers()) gauge("paceline_workers", "Connected workers.", status.workers());
  if (status.has_checkpoint_step()) {
    gauge("paceline_checkpoint_step", "The newest checkpoint's step.", status.checkpoint_step());
  }

  const MemoryUse memory = TensorMemoryUse();
  gauge("paceline_tensor_bytes", "Tensor memory that this process has allocated.", memory.bytes);
  families.push_back({"paceline_tensor_allocations_total",
                      "Allocations of tensor memory.",
                      MetricType::Counter,
                      {Sample(memory.allocations)}});

  MetricFamily& bytes = families.emplace_back(MetricFamily{
      "paceline_link_bytes_total", "Bytes of messages and tensors.", MetricType::Counter});
  for (size_t i = 0; i < kMediumNames.size(); ++i) {
    const Traffic& traffic = network.traffic(static_cast<Medium>(i));
    const std::string name(kMediumNames[i]);
    bytes.metric.push_back(
        Sample(traffic.sent.load(), {{"transport", name}, {"direction", "sent"}}));
    bytes.metric.push_back(
        Sample(traffic.received.load(), {{"transport", name}, {"direction", "received"}}));
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace

std::vector<HttpServer::Route> ProcessRoutes(const StatusBoard& board, Network& network,
                                             const Token& token) {
  return {
      {"GET", "/healthz",
       [](const HttpRequest&, const Respond& reply) { reply(TextLine(200, "ok")); }},
      {"GET", "/readyz",
       [&board](const HttpRequest&, const Respond& reply) {
         reply(board.status().ready() ? TextLine(200, "ok")
                                      : TextLine(503, "not ready: see /v1/status"));
       }},
      {"GET", "/metrics",
       [&board, &network](const HttpRequest&, const Respond& reply) {
         reply({200, kMetricsContentType, Metrics(board.status(), network)});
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
