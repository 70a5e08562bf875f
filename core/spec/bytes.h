// Sizes, as a job file gives them and as messages show them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace paceline {

// The least size that a job may give. A smaller one has most likely lost its unit.
inline constexpr uint64_t kMinGivenBytes = 1'000'000;

// Of a Kubernetes quantity such as "1.5Gi", "20G" or "1e9". Saturates, and is 0 for text that
// is no quantity.
uint64_t ParseBytes(std::string_view text);

// "1.5 GiB"
std::string FormatBytes(uint64_t bytes);

}  // namespace paceline
