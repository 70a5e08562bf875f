// Tells the coordinator that a member is alive, without the help of that member's event loop.
#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "core/base/types.h"
#include "core/runtime/identity.h"
#include "io/tls/encryption.h"
#include "io/token.h"

namespace grpc {
class Channel;
}

namespace paceline {

class HeartbeatClient {
 public:
  HeartbeatClient(std::string coordinator, Identity identity, Token token,
                  const Encryption& encryption);

  // Blocks for at most `patience`. A heartbeat that is lost is simply missed.
  void Beat(Duration patience, const std::stop_token& stop);

 private:
  std::string coordinator_;
  Identity identity_;
  Token token_;
  const Encryption& encryption_;
  // Opened for the first heartbeat, since most processes never need one.
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace paceline
