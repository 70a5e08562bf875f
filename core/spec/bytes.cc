#include "core/spec/bytes.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "fmt/core.h"

namespace paceline {
namespace {

// What a suffix such as "Gi" multiplies by, or 0.
double UnitOf(std::string_view suffix) {
  const bool binary = suffix.ends_with('i');
  const size_t place = std::string_view(binary ? "KMGTPE" : "kMGTPE").find(suffix.substr(0, 1));
  if (suffix.size() != (binary ? 2 : 1) || place == std::string_view::npos) return 0;
  return std::pow(binary ? 1024 : 1000, place + 1);
}

}  // namespace

uint64_t ParseBytes(std::string_view text) {
  if (text.find_first_of("0123456789.") != 0) return 0;
  double count = 0;
  const std::string_view suffix(std::from_chars(text.begin(), text.end(), count).ptr, text.end());
  if (!suffix.empty()) {
    const bool has_exponent = text.find_first_of("eE") < text.size() - suffix.size();
    count *= has_exponent ? 0 : UnitOf(suffix);
  }
  return static_cast<uint64_t>(std::min(std::round(count), 0x1p62));
}

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array<std::string_view, 5> kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB"};
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double count = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; count >= 1024 && unit + 1 < kUnits.size(); ++unit) count /= 1024;
  return fmt::format("{:.1f} {}", count, kUnits[unit]);
}

}  // namespace paceline
