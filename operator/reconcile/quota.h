// What pods ask for, and whether a namespace's quotas have room for several at once.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "operator/kube/json.h"

namespace paceline::kube {

// By resource, in its own unit: cores, bytes or devices.
using Amounts = std::map<std::string, double>;

// The pod's "requests" or "limits", as the scheduler and quotas count them.
Amounts AmountsOf(const Json& pod, const char* kind);
// "2", or "500m".
std::string Quantity(double amount);

struct Pending {
  Json pod;  // As the API server would make it.
  uint32_t count = 0;
};

// ResourceExhausted, with the figures, if they do not all fit. Quotas with scopes are left to the
// API server.
absl::Status CheckRoom(const Json& quotas, std::span<const Pending> pods);

}  // namespace paceline::kube
