// What users may ask of a running job, over REST and over gRPC.
#pragma once

#include <functional>

#include "core/coordinator/coordinator.h"
#include "services/host/host.h"

namespace paceline {

// Has the work done on the coordinator's thread, unless the process ends first.
using OnCoordinator = std::function<void(std::function<void(Coordinator&)> work)>;

Host::Extras CoordinatorApi(const OnCoordinator& on_coordinator, const Token& token);

}  // namespace paceline
