#include "core/spec/text.h"

#include <charconv>
#include <cstdint>

#include "fmt/core.h"

namespace paceline::spec {
namespace {

bool IsHighSurrogate(uint32_t unit) { return (unit & 0xFC00) == 0xD800; }
bool IsLowSurrogate(uint32_t unit) { return (unit & 0xFC00) == 0xDC00; }
uint32_t JoinSurrogates(uint32_t high, uint32_t low) {
  return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
}

void AppendUtf8(uint32_t code, std::string& out) {
  constexpr uint32_t kLead[] = {0x00, 0xC0, 0xE0, 0xF0};
  const int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>(kLead[tail] | code >> (6 * tail));
  for (int i = tail - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

absl::StatusOr<std::string> DecodeUtf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> uint32_t {
    if (at + 1 >= bytes.size()) return 0;
    const auto first = static_cast<uint8_t>(bytes[at]);
    const auto second = static_cast<uint8_t>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string out;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if (IsHighSurrogate(code) && IsLowSurrogate(unit(at + 2))) {
      at += 2;
      code = JoinSurrogates(code, unit(at));
    } else if (code == 0 || IsHighSurrogate(code) || IsLowSurrogate(code)) {
      return absl::InvalidArgumentError("the text starts as UTF-16 but is not; save it as UTF-8");
    }
    AppendUtf8(code, out);
  }
  return out;
}

std::string UnifyLineEnds(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  char previous = 0;
  for (const char c : text) {
    if (c != '\n' || previous != '\r') out += c == '\r' ? '\n' : c;
    previous = c;
  }
  return out;
}

// The value of the \uXXXX that `text` starts with, or 0.
uint32_t EscapedUnit(std::string_view text) {
  if (text.size() < 6 || !text.starts_with("\\u")) return 0;
  uint32_t unit = 0;
  const char* const end = text.data() + 6;
  return std::from_chars(text.data() + 2, end, unit, 16).ptr == end ? unit : 0;
}

}  // namespace

absl::StatusOr<std::string> DecodeText(std::string_view bytes) {
  const bool big_endian = bytes.starts_with("\xFE\xFF");
  if (big_endian || bytes.starts_with("\xFF\xFE")) {
    absl::StatusOr<std::string> text = DecodeUtf16(bytes.substr(2), big_endian);
    return text.ok() ? UnifyLineEnds(*text) : text;
  }
  while (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  return UnifyLineEnds(bytes);
}

std::string JoinSurrogateEscapes(std::string_view json) {
  std::string out;
  while (!json.empty()) {
    const uint32_t high = EscapedUnit(json);
    const uint32_t low = IsHighSurrogate(high) ? EscapedUnit(json.substr(6)) : 0;
    size_t length = json.starts_with("\\\\") ? 2 : 1;
    if (IsLowSurrogate(low)) {
      AppendUtf8(JoinSurrogates(high, low), out);
      length = 12;
    } else {
      out += json.substr(0, length);
    }
    json.remove_prefix(length);
  }
  return out;
}

bool IsDnsLabel(std::string_view text) {
  return !text.empty() && text.front() != '-' && text.back() != '-' &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
}

std::string Excerpt(std::string_view text) {
  constexpr size_t kMaxBytes = 100;
  std::string out;
  while (!text.empty() && out.size() < kMaxBytes) {
    const std::string_view character = text.substr(0, Utf8Length(text));
    const auto byte = static_cast<uint8_t>(text.front());
    if (byte == '\n') {
      out += "\\n";
    } else if (character.empty() || byte < 0x20 || byte == 0x7F) {
      out += fmt::format("\\x{:02x}", byte);
    } else if (character == "\u00a0") {  // What web pages turn indentation into.
      out += "\\u00a0";
    } else {
      out += character;
    }
    text.remove_prefix(character.empty() ? 1 : character.size());
  }
  return text.empty() ? out : out + "...";
}

std::string Quote(std::string_view text) { return fmt::format("\"{}\"", Excerpt(text)); }

}  // namespace paceline::spec
