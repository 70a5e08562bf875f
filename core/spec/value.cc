#include "core/spec/value.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "core/base/status_macros.h"
#include "core/spec/bytes.h"
#include "core/spec/scalar.h"
#include "core/spec/text.h"
#include "fmt/core.h"

namespace paceline::spec {
namespace {

using Kind = Node::Kind;

absl::Status Expected(std::string_view expected, const Node& found) {
  return absl::InvalidArgumentError(Mismatch(expected, found));
}

absl::Status MustBe(std::string_view what, std::string_view found) {
  return absl::InvalidArgumentError(fmt::format("must be {}, not {}", what, found));
}

// Kubernetes would take a quoted number or truth value for text, so it is refused here too.
absl::Status CheckUnquoted(const Node& node, std::string_view expected) {
  if (node.kind == Kind::kPlain) return absl::OkStatus();
  return absl::InvalidArgumentError(Mismatch(expected, node) + "; remove the quotes");
}

absl::StatusOr<Number> ToNumber(const Node& node, const pb::FieldRule& rule,
                                std::string_view expected) {
  const std::optional<Number> number = ParseNumber(node.text);
  if (!number) return Expected(expected, node);
  RETURN_IF_ERROR(CheckUnquoted(node, expected));
  const std::string text = Excerpt(node.text);
  if (number->ambiguous) {
    return absl::InvalidArgumentError(text + " may be octal or decimal; remove the leading zero");
  }
  const double value = number->value;
  const auto outside = [&](std::string_view relation, double bound) {
    return MustBe(fmt::format("{} {}", relation, bound), text);
  };
  if (!std::isfinite(value)) return MustBe("a finite number", text);
  if (rule.has_min() && value < rule.min()) return outside("at least", rule.min());
  if (rule.has_max() && value > rule.max()) return outside("at most", rule.max());
  if (rule.has_above() && value <= rule.above()) return outside("above", rule.above());
  if (rule.has_below() && value >= rule.below()) return outside("below", rule.below());
  return *number;
}

template <typename Int>
absl::StatusOr<Int> ToInteger(const Node& node, const pb::FieldRule& rule) {
  ASSIGN_OR_RETURN(const Number number, ToNumber(node, rule, "a whole number"));
  if (number.value != std::trunc(number.value)) return MustBe("a whole number", Excerpt(node.text));
  if (!number.whole || !std::in_range<Int>(*number.whole)) {
    return MustBe(fmt::format("a {}-bit integer", 8 * sizeof(Int)), Excerpt(node.text));
  }
  return static_cast<Int>(*number.whole);
}

absl::StatusOr<double> ToDouble(const Node& node, const pb::FieldRule& rule) {
  ASSIGN_OR_RETURN(const Number number, ToNumber(node, rule, "a number"));
  return number.value;
}

absl::StatusOr<bool> ToBool(const Node& node) {
  const std::optional<bool> value = ParseBool(node.text);
  if (!value) return Expected("true or false", node);
  RETURN_IF_ERROR(CheckUnquoted(node, "true or false"));
  return *value;
}

absl::StatusOr<int> ToEnum(const Node& node, const google::protobuf::EnumDescriptor& type) {
  std::vector<std::string> words;
  for (int i = 0; i < type.value_count(); ++i) {
    words.push_back(WordOf(*type.value(i)));
    if (node.text == words.back()) return type.value(i)->number();
  }
  return Expected(ListChoices(words), node);
}

absl::Status CheckFormat(const std::string& text, pb::FieldRule::Format format) {
  switch (format) {
    case pb::FieldRule::FORMAT_ANY:
      break;
    case pb::FieldRule::FORMAT_DNS1035_LABEL:
      if (IsDnsLabel(text) && absl::ascii_islower(text.front())) break;
      return MustBe("lower-case letters, digits and inner hyphens, starting with a letter",
                    Quote(text));
    case pb::FieldRule::FORMAT_DNS1123_LABEL:
      if (IsDnsLabel(text)) break;
      return MustBe("lower-case letters, digits and inner hyphens", Quote(text));
    case pb::FieldRule::FORMAT_DNS1123_SUBDOMAIN:
      for (const absl::string_view label : absl::StrSplit(text, '.')) {
        if (IsDnsLabel({label.data(), label.size()})) continue;
        return MustBe("lower-case letters, digits, and inner hyphens and dots", Quote(text));
      }
      break;
    case pb::FieldRule::FORMAT_BYTES:
      if (ParseBytes(text) >= kMinGivenBytes) break;
      return MustBe("a size of at least 1M, such as 512Mi, 1.5Gi or 20G", Quote(text));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ToText(const Node& node, const pb::FieldRule& rule) {
  if (!node.IsScalar()) return Expected("text", node);
  const std::string& text = node.text;
  // Paths and arguments would silently end there.
  if (text.find('\0') != std::string::npos) return MustBe("text without NUL", Quote(text));
  if (rule.has_equals() && text != rule.equals()) return MustBe(rule.equals(), Quote(text));
  if (rule.has_max_length() && (text.empty() || std::ssize(text) > rule.max_length())) {
    return MustBe(fmt::format("1 to {} characters long", rule.max_length()),
                  std::to_string(text.size()));
  }
  RETURN_IF_ERROR(CheckFormat(text, rule.format()));
  return text;
}

}  // namespace

absl::Status StoreScalar(const Node& node, const FieldDescriptor& field, Message& message) {
  const auto store = [&](const auto& value, auto set, auto add) {
    if (value.ok()) {
      (message.GetReflection()->*(field.is_repeated() ? add : set))(&message, &field, *value);
    }
    return value.status();
  };
  const pb::FieldRule& rule = RuleOf(field);
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return store(ToInteger<int32_t>(node, rule), &Reflection::SetInt32, &Reflection::AddInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return store(ToInteger<int64_t>(node, rule), &Reflection::SetInt64, &Reflection::AddInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return store(ToDouble(node, rule), &Reflection::SetDouble, &Reflection::AddDouble);
    case FieldDescriptor::CPPTYPE_BOOL:
      return store(ToBool(node), &Reflection::SetBool, &Reflection::AddBool);
    case FieldDescriptor::CPPTYPE_ENUM:
      return store(ToEnum(node, *field.enum_type()), &Reflection::SetEnumValue,
                   &Reflection::AddEnumValue);
    case FieldDescriptor::CPPTYPE_STRING:
      return store(ToText(node, rule), &Reflection::SetString, &Reflection::AddString);
    default:  // Kubernetes' API conventions leave out unsigned integers and floats.
      return absl::InternalError(fmt::format("a job has no {} fields", field.type_name()));
  }
}

std::string Mismatch(std::string_view expected, const Node& found) {
  const std::string description = found.IsScalar()               ? Quote(found.text)
                                  : found.kind == Kind::kList    ? "a list"
                                  : found.kind == Kind::kMapping ? "a mapping"
                                                                 : "nothing";
  return fmt::format("expected {}, found {}", expected, description);
}

}  // namespace paceline::spec
