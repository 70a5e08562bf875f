// Sizes, as a job file gives them and as messages show them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace paceline {

// Of text that the reader has accepted, such as "20Gi". Saturates, and is 0 for no text.
uint64_t ParseBytes(std::string_view text);

// "1.5 GiB"
std::string FormatBytes(uint64_t bytes);

}  // namespace paceline
