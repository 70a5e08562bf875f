#include "trainer/builtin/csv_cells.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "core/spec/text.h"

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

std::optional<ScientificNumber> AsScientificNumber(std::string_view cell, bool decimal_comma) {
  if (cell.find_first_not_of("0123456789+-.,eE") != std::string_view::npos ||
      cell.find_first_of("eE") == std::string_view::npos) {
    return std::nullopt;
  }
  const std::optional<double> number = AsNumber(cell, decimal_comma);
  if (!number || *number != std::trunc(*number)) return std::nullopt;

  // From 2^53 on, a double stands for several integers. Spreadsheets keep only six digits of a
  // number that has twelve or more, and write it as 1.23457E+11.
  constexpr size_t kSpreadsheetMantissa = std::string_view("-1.23457").size();
  const bool from_spreadsheet = cell.find("E+") <= kSpreadsheetMantissa;
  const bool rounded = std::abs(*number) >= (from_spreadsheet ? 1e11 : 0x1p53);
  return ScientificNumber{.value = rounded ? 0 : static_cast<int64_t>(*number),
                          .rounded = rounded,
                          .code_like = cell.find_first_of("+.,") == std::string_view::npos};
}

std::string Composed(std::string_view text) {
  if (std::ranges::all_of(text, absl::ascii_isascii)) return std::string(text);
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &bytes,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(bytes, std::free);
  return size < 0 ? std::string(text) : std::string(bytes, bytes + size);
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
