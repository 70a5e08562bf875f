// The gRPC service pb::Process.
#pragma once

#include <memory>

#include "io/token.h"
#include "services/host/status_board.h"

namespace grpc {
class Service;
}

namespace paceline {

std::shared_ptr<grpc::Service> ProcessService(const StatusBoard& board, const Token& token);

}  // namespace paceline
