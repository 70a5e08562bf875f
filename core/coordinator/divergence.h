// Finds replicas whose states differ, by the checksums that their workers report.
#pragma once

#include <span>
#include <string>

#include "proto/protocol.pb.h"

namespace paceline {

// Names the first two that were made at the same point and differ, and in what; or is empty.
std::string FindDivergence(std::span<const pb::Checksums* const> all);

}  // namespace paceline
