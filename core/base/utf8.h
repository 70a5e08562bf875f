// Checks on text from outside. libpaceline includes this file, so it links no library.
#pragma once

#include <boost/locale/utf.hpp>
#include <cstddef>
#include <string>
#include <string_view>

namespace paceline {

// The length of the character that non-empty `text` starts with, or 0 if that is not valid UTF-8.
inline size_t Utf8Length(std::string_view text) {
  std::string_view::iterator end = text.begin();
  const auto code = boost::locale::utf::utf_traits<char>::decode(end, text.end());
  return boost::locale::utf::is_valid_codepoint(code) ? end - text.begin() : 0;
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
