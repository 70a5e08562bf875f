// What the text of one cell stands for. Errors say what was found, but not where.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"

namespace paceline {

// It may be written 007 or 7.0.
std::optional<int64_t> AsWholeNumber(std::string_view cell, bool decimal_comma);

// Its XXH3.
absl::StatusOr<int64_t> IdOfText(std::string_view cell);

// Always finite.
absl::StatusOr<float> ParseFloat(std::string_view cell, bool decimal_comma);

}  // namespace paceline
