#include "core/spec/scalar.h"

#include <charconv>
#include <cmath>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "yaml-cpp/yaml.h"

namespace paceline::spec {
namespace {

std::optional<Number> ParseInteger(bool negative, std::string_view digits, int base) {
  int64_t magnitude = 0;
  const auto [stop, error] = std::from_chars(digits.begin(), digits.end(), magnitude, base);
  if (error != std::errc() || stop != digits.end() || digits.starts_with('-')) return std::nullopt;
  const auto value = static_cast<double>(magnitude);
  return negative ? Number{-value, -magnitude} : Number{value, magnitude};
}

std::optional<Number> ParseFloat(bool negative, const std::string& digits) {
  const bool special = digits == ".inf" || digits == ".nan";
  Number number;
  if (digits.starts_with('-') || digits.starts_with('+') ||
      !absl::SimpleAtod(special ? digits.substr(1) : digits, &number.value)) {
    return std::nullopt;
  }
  if (negative) number.value = -number.value;
  // From 2^53 on, parsing may have rounded to another whole number.
  if (std::abs(number.value) < 0x1p53 && number.value == std::trunc(number.value)) {
    number.whole = static_cast<int64_t>(number.value);
  }
  return number;
}

}  // namespace

std::optional<Number> ParseNumber(std::string_view text) {
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  if (text.starts_with('_') || text.find_first_of(" \t\n") != text.npos) return std::nullopt;
  std::string digits = absl::AsciiStrToLower(std::string(text));
  std::erase(digits, '_');

  if (digits.starts_with("0x")) return ParseInteger(negative, digits.substr(2), 16);
  if (digits.starts_with("0o")) return ParseInteger(negative, digits.substr(2), 8);
  std::optional<Number> decimal = ParseInteger(negative, digits, 10);
  if (!decimal) return ParseFloat(negative, digits);
  std::optional<Number> octal = ParseInteger(negative, digits, 8);
  if (!digits.starts_with('0') || !octal) return decimal;
  octal->ambiguous = octal->whole != decimal->whole;
  return octal;
}

std::optional<bool> ParseBool(std::string_view text) {
  bool truth = false;
  const bool spelt = YAML::convert<bool>::decode(YAML::Node(std::string(text)), truth);
  return spelt ? std::optional(truth) : std::nullopt;
}

}  // namespace paceline::spec
