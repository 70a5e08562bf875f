#include "services/host/process_service.h"

#include <utility>

#include "io/rpc/rpc.h"
#include "proto/services.grpc.pb.h"

namespace paceline {
namespace {

class Service final : public pb::Process::Service {
 public:
  Service(const StatusBoard& board, Token token) : board_(board), token_(std::move(token)) {}

  grpc::Status GetStatus(grpc::ServerContext* context, const google::protobuf::Empty* /*request*/,
                         pb::Status* reply) override {
    grpc::Status allowed = Authenticate(*context, token_);
    if (allowed.ok()) *reply = board_.status();
    return allowed;
  }

 private:
  const StatusBoard& board_;
  Token token_;
};

}  // namespace

std::shared_ptr<grpc::Service> ProcessService(const StatusBoard& board, const Token& token) {
  return std::make_shared<Service>(board, token);
}

}  // namespace paceline
