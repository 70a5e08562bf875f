#include "services/host/heartbeat.h"

#include <grpcpp/grpcpp.h>

#include <utility>

#include "io/rpc/rpc.h"
#include "proto/services.grpc.pb.h"

namespace paceline {

HeartbeatClient::HeartbeatClient(std::string coordinator, Identity identity, Token token,
                                 const Encryption& encryption)
    : coordinator_(std::move(coordinator)),
      identity_(std::move(identity)),
      token_(std::move(token)),
      encryption_(encryption) {}

void HeartbeatClient::Beat(Duration patience, const std::stop_token& stop) {
  if (!channel_) channel_ = OpenChannel(coordinator_, encryption_);
  pb::Heartbeat heartbeat;
  heartbeat.set_role(identity_.role);
  heartbeat.set_index(identity_.index);
  heartbeat.set_instance(identity_.instance);

  grpc::ClientContext context;
  context.AddMetadata("authorization", token_.Header());
  context.set_deadline(std::chrono::system_clock::now() + patience);
  const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
  google::protobuf::Empty nothing;
  // A channel that has failed backs off, and a new coordinator may be at another address.
  if (!pb::Liveness::NewStub(channel_)->Beat(&context, heartbeat, &nothing).ok()) channel_.reset();
}

}  // namespace paceline
