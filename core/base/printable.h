// Makes a user's text safe to print: whatever would steer a terminal is written as \x1b is.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/utf8.h"

namespace paceline {

// Controls of ASCII and of Latin-1, the separators of lines and paragraphs, and the marks that
// change the direction of text. UTF-8 sorts as its code points do.
inline bool SteersATerminal(std::string_view character) {
  const auto within = [&](std::string_view first, std::string_view last) {
    return first <= character && character <= last;
  };
  return character < " " || within("\x7f", "\xc2\x9f") || within("\xe2\x80\xa8", "\xe2\x80\xae") ||
         within("\xe2\x81\xa6", "\xe2\x81\xa9");
}

// For a name or a line. Those of the controls that are in `kept` stay as they are.
inline std::string Printable(std::string_view text, std::string_view kept = "") {
  const std::string valid = ValidUtf8(text);
  std::string printable;
  for (std::string_view rest = valid; !rest.empty();) {
    const std::string_view character = rest.substr(0, Utf8Length(rest));
    rest.remove_prefix(character.size());
    if (!SteersATerminal(character) || kept.find(character) != std::string_view::npos) {
      printable += character;
      continue;
    }
    for (const char byte : character) {
      printable += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    }
  }
  return printable;
}

// For text of several lines, such as a traceback.
inline std::string PrintableLines(std::string_view text) { return Printable(text, "\n\t"); }

// The same JSON, with such characters escaped within its strings.
inline std::string PrintableJson(std::string_view json) {
  const std::string valid = ValidUtf8(json);
  std::string printable;
  for (std::string_view rest = valid; !rest.empty();) {
    const std::string_view character = rest.substr(0, Utf8Length(rest));
    rest.remove_prefix(character.size());
    // Below the space, JSON has only the white space between its values.
    if (character < " " || !SteersATerminal(character)) {
      printable += character;
      continue;
    }
    std::string_view::iterator start = character.begin();
    const uint32_t code = boost::locale::utf::utf_traits<char>::decode_valid(start);
    printable += fmt::format("\\u{:04x}", code);
  }
  return printable;
}

}  // namespace paceline
