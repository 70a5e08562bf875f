#include "operator/kube/json.h"

#include <fmt/core.h>
#include <yaml-cpp/emitter.h>

#include "core/base/status_macros.h"
#include "core/spec/limits.h"
#include "core/spec/scalar.h"
#include "core/spec/yaml.h"

namespace paceline::kube {
namespace {

Json FromYaml(const spec::Node& node) {
  using Kind = spec::Node::Kind;
  Json json = node.kind == Kind::kMapping ? Json::object() : Json::array();
  switch (node.kind) {
    case Kind::kNull:
      return nullptr;
    case Kind::kPlain:
      if (const auto truth = spec::ParseBool(node.text)) return *truth;
      if (const auto number = spec::ParseNumber(node.text); number && !number->ambiguous) {
        return number->whole ? Json(*number->whole) : Json(number->value);
      }
      [[fallthrough]];
    case Kind::kString:
      return node.text;
    case Kind::kList:
      for (const spec::Child& item : node.children) json.push_back(FromYaml(*item.value));
      break;
    case Kind::kMapping:
      for (const spec::Child& entry : node.children) json[entry.key] = FromYaml(*entry.value);
      break;
  }
  return json;
}

void EmitText(const std::string& text, YAML::Emitter& out) {
  if (spec::ParseBool(text) || text.empty() || std::isalpha(static_cast<uint8_t>(text[0])) == 0) {
    out << YAML::DoubleQuoted;  // Or some reader would take it for a truth, a number or a time.
  }
  out << text;
}

void Emit(const Json& json, int depth, YAML::Emitter& out) {
  if (json.is_string()) return EmitText(json.get<std::string>(), out);
  if (json.is_primitive() || depth > kMaxSpecDepth) {
    std::string text = Dump(json);
    // YAML 1.1 needs a point in a number with an exponent.
    if (json.is_number_float() && text.find('.') == std::string::npos) {
      text.insert(text.find('e'), ".0");
    }
    json.is_null() ? out << YAML::Null : out << text;
    return;
  }
  if (json.empty()) out << YAML::Flow;
  out << (json.is_object() ? YAML::BeginMap : YAML::BeginSeq);
  for (const auto& [key, value] : json.items()) {
    if (json.is_object()) EmitText(key, out);
    Emit(value, depth + 1, out);
  }
  out << (json.is_object() ? YAML::EndMap : YAML::EndSeq);
}

}  // namespace

const Json& Find(const Json& list, const char* key, std::string_view value) {
  for (const Json& item : list) {
    if (TextAt(item, key) == value) return item;
  }
  return At(Json(), key);
}

Json ParseJson(std::string_view text) {
  Json json = Json::parse(text, /*cb=*/nullptr, /*allow_exceptions=*/false);
  return json.is_discarded() ? Json() : std::move(json);
}

std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

absl::StatusOr<Json> ParseYaml(std::string_view text, const std::string& source) {
  spec::Problems problems({source});
  const spec::NodePtr tree = spec::ParseYaml(text, /*source=*/0, /*depth=*/0, problems);
  RETURN_IF_ERROR(problems.ToStatus());
  return FromYaml(*tree);
}

std::string DumpYaml(const Json& json) {
  YAML::Emitter out;
  Emit(json, 0, out);
  return std::string(out.c_str(), out.size()) + "\n";
}

std::string Timestamp(absl::Time time, int digits) {
  return absl::FormatTime(fmt::format("%Y-%m-%dT%H:%M:%E{}SZ", digits), time, absl::UTCTimeZone());
}

std::optional<absl::Time> ParseTime(const std::string& text) {
  absl::Time time;
  if (!absl::ParseTime(absl::RFC3339_full, text, &time, nullptr)) return std::nullopt;
  return time;
}

}  // namespace paceline::kube
