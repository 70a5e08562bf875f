#include "services/ps/service.h"

#include "core/base/status_macros.h"
#include "core/server/server.h"
#include "services/host/host.h"

namespace paceline {

absl::StatusOr<ExitStatus> RunServer(const MemberOptions& options) {
  ASSIGN_OR_RETURN(const pb::Endpoints coordinator, CoordinatorEndpoints(options.coordinator));
  ASSIGN_OR_RETURN(const auto host, Host::Create(pb::ROLE_PS, options.index, options));
  RETURN_IF_ERROR(host->Listen());
  Server server(*host, host->identity(), coordinator);
  return host->Run(server, coordinator);
}

}  // namespace paceline
