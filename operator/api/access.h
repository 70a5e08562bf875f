// Asks Kubernetes who a caller is, and what they may do. Nothing is cached, so a right that is
// taken away is gone at once.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "operator/kube/client.h"

namespace paceline::kube {

struct Right {
  std::string verb;
  std::string ns;  // Empty for all.
  std::string name;
  std::string resource = "trainingjobs";
  std::string subresource;
};

class Caller {
 public:
  // Unauthenticated unless the Authorization header holds a token that the cluster knows.
  static absl::StatusOr<Caller> Authenticate(Client& client, const std::string& header);
  // One whose own credentials the client has, so that the API server checks each call itself.
  static Caller Direct(Client& client) { return {client, nullptr}; }
  [[nodiscard]] bool is_direct() const { return user_.is_null(); }

  // PermissionDenied unless the caller's own RBAC allows it.
  [[nodiscard]] absl::Status Require(const Right& right) const;
  // Likewise, for a GET of a path that is no resource.
  [[nodiscard]] absl::Status RequirePath(const std::string& path) const;
  [[nodiscard]] std::string name() const { return TextAt(user_, "username"); }

 private:
  Caller(Client& client, Json user) : client_(client), user_(std::move(user)) {}

  [[nodiscard]] absl::StatusOr<bool> IsAllowed(const char* kind, const Json& attributes) const;

  Client& client_;
  Json user_;
};

}  // namespace paceline::kube
