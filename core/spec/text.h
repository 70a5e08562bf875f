// Encodings, and the quoting of a user's text in one-line messages.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/base/utf8.h"

namespace paceline::spec {

// A file's bytes as UTF-8 with no byte-order mark and with "\n" ending each line. UTF-16 is known
// by its mark; other bytes pass through unchecked.
absl::StatusOr<std::string> DecodeText(std::string_view bytes);

// Rewrites JSON's escapes of a surrogate pair as the character that they stand for.
std::string JoinSurrogateEscapes(std::string_view json);

// Lower-case letters, digits and inner hyphens, of any length.
bool IsDnsLabel(std::string_view text);

// `text` cut to a readable length, with what would be invisible or invalid written as escapes.
std::string Excerpt(std::string_view text);
// The same between double quotes.
std::string Quote(std::string_view text);

}  // namespace paceline::spec
