// Text within URLs.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace paceline {

// Safe as one segment of a path, or as one value of a query. The exceptions are "." and "..", which
// no encoding keeps from meaning something in a path.
std::string PercentEncode(std::string_view text);

// Nothing if an escape is malformed.
std::optional<std::string> PercentDecode(std::string_view text);

// Decoded. Nothing if an escape is malformed or a name is repeated.
std::optional<std::map<std::string, std::string>> ParseQuery(std::string_view query);

}  // namespace paceline
