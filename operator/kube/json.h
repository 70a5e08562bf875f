// Reading Kubernetes objects, in which any field may be absent, and users' parts may be of any
// type.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace paceline::kube {

using Json = nlohmann::json;

// The value at that path of keys, or null.
template <typename... Keys>
const Json& At(const Json& json, const Keys&... keys) {
  static const Json kNull;
  const Json* value = &json;
  ((value = value->contains(keys) ? &value->at(keys) : &kNull), ...);
  return *value;
}

// Or empty.
template <typename... Keys>
std::string TextAt(const Json& json, const Keys&... keys) {
  const Json& value = At(json, keys...);
  return value.is_string() ? value.get<std::string>() : "";
}

template <typename... Keys>
std::optional<int64_t> IntegerAt(const Json& json, const Keys&... keys) {
  const Json& value = At(json, keys...);
  return value.is_number_integer() ? std::optional(value.get<int64_t>()) : std::nullopt;
}

// The item of `list` whose `key` is `value`, or null.
const Json& Find(const Json& list, const char* key, std::string_view value);

// Null if the text is not JSON.
Json ParseJson(std::string_view text);
// Bytes that are not UTF-8 become U+FFFD.
std::string Dump(const Json& json, int indent = -1);

// Reads YAML within the job reader's limits, and types unquoted scalars by their spelling.
absl::StatusOr<Json> ParseYaml(std::string_view text, const std::string& source);
std::string DumpYaml(const Json& json);

// In RFC 3339, with `digits` after the seconds.
std::string Timestamp(absl::Time time, int digits = 0);
std::optional<absl::Time> ParseTime(const std::string& text);

}  // namespace paceline::kube
