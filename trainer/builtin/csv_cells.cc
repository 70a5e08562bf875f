#include "trainer/builtin/csv_cells.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

#include "absl/strings/numbers.h"
#include "core/spec/text.h"
#include "core/utf8.h"

namespace paceline {
namespace {

std::optional<double> AsNumber(std::string_view cell, bool decimal_comma) {
  if (cell.find(decimal_comma ? '.' : ',') != std::string_view::npos) return std::nullopt;
  std::string text(cell);
  std::ranges::replace(text, ',', '.');
  double value = 0;
  return absl::SimpleAtod(text, &value) ? std::optional(value) : std::nullopt;
}

}  // namespace

std::optional<int64_t> AsWholeNumber(std::string_view cell, bool decimal_comma) {
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  if (error != std::errc()) return std::nullopt;
  const std::string_view rest = cell.substr(end - cell.data());
  if (rest.empty()) return value;
  // Data frames write whole numbers so once their column has had a gap.
  const bool zeros = rest.size() > 1 && rest.find_first_not_of('0', 1) == std::string_view::npos;
  return rest.front() == (decimal_comma ? ',' : '.') && zeros ? std::optional(value) : std::nullopt;
}

absl::StatusOr<int64_t> IdOfText(std::string_view cell) {
  // In another encoding, the same category would silently get another id.
  if (!IsUtf8(cell)) {
    return absl::InvalidArgumentError(
        fmt::format("{} is not UTF-8; save the file as UTF-8", spec::Quote(cell)));
  }
  return static_cast<int64_t>(XXH3_64bits(cell.data(), cell.size()));
}

absl::StatusOr<float> ParseFloat(std::string_view cell, bool decimal_comma) {
  const std::optional<double> number = AsNumber(cell, decimal_comma);
  if (!number) {
    std::string advice;
    if (AsNumber(cell, !decimal_comma)) {
      advice = fmt::format("; if that is a decimal {}, set spec.data.csv.decimalComma to {}",
                           decimal_comma ? "point" : "comma", !decimal_comma);
    }
    return absl::InvalidArgumentError(fmt::format(
        "expected a number, found {}{}", cell.empty() ? "nothing" : spec::Quote(cell), advice));
  }
  const auto value = static_cast<float>(*number);
  if (std::isfinite(value)) return value;
  return absl::InvalidArgumentError(
      fmt::format("{} is not finite as a 32-bit float", spec::Quote(cell)));
}

}  // namespace paceline
