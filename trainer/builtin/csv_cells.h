// What the text of one cell stands for. Errors say what was found, but not where.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace paceline {

// It may be written 007 or 7.0.
std::optional<int64_t> AsWholeNumber(std::string_view cell, bool decimal_comma);

// A whole number that is written with an exponent, such as 1e+05 or 7.000000000000000000e+00.
struct ScientificNumber {
  int64_t value = 0;
  bool rounded = false;    // Its writer may have dropped digits, so `value` means nothing.
  bool code_like = false;  // It has no point and no sign, like the hexadecimal code 12e4.
};
std::optional<ScientificNumber> AsScientificNumber(std::string_view cell, bool decimal_comma);

// In Unicode's normalization form C, where an accented letter has one spelling. Bytes that are not
// UTF-8 stay as they are.
std::string Composed(std::string_view text);

// Always finite.
absl::StatusOr<float> ParseFloat(std::string_view cell, bool decimal_comma);

}  // namespace paceline
