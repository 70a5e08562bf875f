// What an unquoted YAML scalar spells. Where YAML's versions differ, this reads it as kubectl does,
// so that one file means the same everywhere.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace paceline::spec {

struct Number {
  double value = 0;  // May be infinite or NaN.
  // The exact value, if it is whole and fits: of 1000, 1_000, 0x3e8, 1000.0 and 1e3 alike.
  std::optional<int64_t> whole;
  // A leading zero made it octal, where YAML 1.2 would read another, decimal, value.
  bool ambiguous = false;
};

std::optional<Number> ParseNumber(std::string_view text);
std::optional<bool> ParseBool(std::string_view text);

}  // namespace paceline::spec
