#include "core/spec/bytes.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "fmt/core.h"

namespace paceline {

uint64_t ParseBytes(std::string_view text) {
  double count = 0;
  const char* unit = std::from_chars(text.begin(), text.end(), count).ptr;
  if (unit == text.end()) return 0;
  const auto power = static_cast<double>(std::string_view("KMGT").find(*unit) + 1);
  return static_cast<uint64_t>(
      std::min(count * std::pow(text.ends_with('i') ? 1024 : 1000, power), 0x1p62));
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
