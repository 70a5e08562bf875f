// Who a process is, and what it is called.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "proto/protocol.pb.h"

namespace paceline {

struct Identity {
  pb::Role role = pb::ROLE_WORKER;
  uint32_t index = 0;
  uint64_t instance = 0;  // Random, and not 0.
  pb::Endpoints endpoints;
  uint64_t memory_bytes = 0;  // What its container or machine has; 0 if unknown.
  std::string node;           // The machine that it would fail with.
  std::string host;
  uint64_t epoch = 0;  // See pb::Report.
};

inline std::string_view RoleName(pb::Role role) {
  return role == pb::ROLE_COORDINATOR ? "coordinator"
         : role == pb::ROLE_PS        ? "ps"
         : role == pb::ROLE_WORKER    ? "worker"
                                      : "trainer";
}

// "ps-1", "worker-0", "coordinator-0": a process's name in logs, files and statuses.
inline std::string ProcessName(pb::Role role, uint32_t index) {
  return fmt::format("{}-{}", RoleName(role), index);
}

}  // namespace paceline
