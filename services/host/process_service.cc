#include "services/host/process_service.h"

#include <utility>

#include "io/rpc/rpc.h"
#include "proto/services.grpc.pb.h"

namespace paceline {
namespace {

class Service final : public pb::Process::Service {
 public:
  Service(const StatusBoard& board, std::vector<Token> tokens)
      : board_(board), tokens_(std::move(tokens)) {}

  grpc::Status GetStatus(grpc::ServerContext* context, const google::protobuf::Empty* /*request*/,
                         pb::Status* reply) override {
    grpc::Status allowed = grpc::Status::CANCELLED;
    for (const Token& token : tokens_) {
      if (!allowed.ok()) allowed = Authenticate(*context, token);
    }
    if (allowed.ok()) *reply = board_.status();
    return allowed;
  }

 private:
  const StatusBoard& board_;
  std::vector<Token> tokens_;
};

}  // namespace

std::shared_ptr<grpc::Service> ProcessService(const StatusBoard& board, std::vector<Token> tokens) {
  return std::make_shared<Service>(board, std::move(tokens));
}

}  // namespace paceline
