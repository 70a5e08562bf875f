// A port on loopback that leads to a pod's, through the API server, as `kubectl port-forward`'s
// does. So it needs no route to the pod, and no NetworkPolicy is in its way.
//
// Each connection is one WebSocket. This is the only place that knows that protocol.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "io/http/client.h"

namespace paceline::kube {

class PortForward {
 public:
  struct Target {
    HttpClient::Options server;  // The API server.
    std::string token;
    std::string pod_path;  // /api/v1/namespaces/.../pods/...
    uint16_t port = 0;
  };
  // Called for each connection, on the forward's own thread.
  using FindTarget = std::function<absl::StatusOr<Target>()>;

  // `local_port` is 0 for any free one.
  static absl::StatusOr<std::unique_ptr<PortForward>> Start(uint16_t local_port, FindTarget find);
  virtual ~PortForward() = default;

  [[nodiscard]] virtual uint16_t port() const = 0;
  // Why a connection has failed since the last call, if one has.
  virtual absl::Status TakeFailure() = 0;
};

}  // namespace paceline::kube
