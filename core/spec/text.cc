#include "core/spec/text.h"

#include <boost/endian/conversion.hpp>
#include <boost/locale/encoding_utf.hpp>
#include <cstdint>
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "fmt/core.h"

namespace paceline::spec {
namespace {

std::string UnifyLineEnds(std::string_view text) {
  return absl::StrReplaceAll({text.data(), text.size()}, {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace

absl::StatusOr<std::string> DecodeText(std::string_view bytes) {
  while (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  const bool big_endian = bytes.starts_with("\xFE\xFF");
  if (!big_endian && !bytes.starts_with("\xFF\xFE")) return UnifyLineEnds(bytes);

  absl::Status damaged =
      absl::InvalidArgumentError("the text starts as UTF-16 but is not; save it as UTF-8");
  if (bytes.size() % 2 != 0) return damaged;
  const auto load = big_endian ? boost::endian::load_big_u16 : boost::endian::load_little_u16;
  std::u16string units;
  for (size_t at = 2; at < bytes.size(); at += 2) {
    units += char16_t{load(reinterpret_cast<const unsigned char*>(&bytes[at]))};
  }
  try {
    return UnifyLineEnds(boost::locale::conv::utf_to_utf<char>(units, boost::locale::conv::stop));
  } catch (const boost::locale::conv::conversion_error&) {
    return damaged;
  }
}

std::string JoinSurrogateEscapes(std::string_view json) {
  constexpr size_t kPairBytes = std::string_view(R"(\ud83d\ude00)").size();
  std::string out;
  while (!json.empty()) {
    std::string piece(json.substr(0, json.starts_with("\\\\") ? 2 : 1));
    size_t length = piece.size();
    if (json.starts_with("\\u")) {
      const auto pair = nlohmann::json::parse(fmt::format("\"{}\"", json.substr(0, kPairBytes)),
                                              nullptr, /*allow_exceptions=*/false);
      // Only a surrogate pair stands for a character of four bytes.
      if (pair.is_string() && Utf8Length(pair.get<std::string>()) == 4) {
        piece = pair.get<std::string>();
        length = kPairBytes;
      }
    }
    out += piece;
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
