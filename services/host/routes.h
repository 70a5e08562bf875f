// What every role serves over HTTP and gRPC. Handlers run on the servers' own threads.
#pragma once

#include <memory>
#include <vector>

#include "io/http/server.h"
#include "io/link/network.h"
#include "io/token.h"
#include "services/host/metrics.h"
#include "services/host/status_board.h"

namespace paceline {

// /healthz, /readyz, /metrics and /v1/status.
std::vector<HttpServer::Route> ProcessRoutes(const StatusBoard& board, Network& network,
                                             const Token& token, const std::string& status_token,
                                             const ReadGpuMemory& gpu_memory);

// Answers 401 unless the request carries the token.
HttpServer::Handler WithToken(const Token& token, HttpServer::Handler handler);

HttpResponse JsonResponse(int status, const google::protobuf::Message& body);

}  // namespace paceline
