// Finds replicas whose states differ, by the checksums that their workers report.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "proto/protocol.pb.h"

namespace paceline {

// Names the first two that were made at the same point and differ, and in what; or is empty.
std::string FindDivergence(std::span<const pb::Checksums* const> all);

// The same as a mismatch, with all that were made at that point. They have passed checks if
// `proven`.
std::optional<pb::Mismatch> AsMismatch(std::span<const pb::Checksums* const> all,
                                       uint32_t trainers_a_worker, bool proven);

}  // namespace paceline
