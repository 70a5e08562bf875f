// Checks on text from outside. libpaceline includes this file, so it depends on nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace paceline {

// The length of the character that non-empty `text` starts with, or 0 if that is not valid UTF-8.
inline size_t Utf8Length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (text.size() < length) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (const char c : text.substr(1, length - 1)) {
    if ((c & 0xC0) != 0x80) return 0;
    code = code << 6 | (c & 0x3F);
  }
  constexpr uint32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= kSmallest[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

inline bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const size_t length = Utf8Length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

// With U+FFFD for each byte that is not UTF-8. A proto's string field holds nothing else.
inline std::string ValidUtf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const size_t length = Utf8Length(text);
    valid += length == 0 ? "\uFFFD" : text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return valid;
}

// At most about `bytes` of a message: its start, which says what failed, and its end, which in a
// log or a traceback says why.
inline std::string Abridge(std::string_view text, size_t bytes) {
  if (text.size() <= bytes) return ValidUtf8(text);
  const size_t head = bytes / 4;
  return ValidUtf8(text.substr(0, head)) + " [...] " +
         ValidUtf8(text.substr(text.size() - (bytes - head)));
}

}  // namespace paceline
