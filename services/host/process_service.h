// The gRPC service pb::Process.
#pragma once

#include <memory>
#include <vector>

#include "io/token.h"
#include "services/host/status_board.h"

namespace grpc {
class Service;
}

namespace paceline {

// Any of the tokens will do.
std::shared_ptr<grpc::Service> ProcessService(const StatusBoard& board, std::vector<Token> tokens);

}  // namespace paceline
