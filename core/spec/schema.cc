#include "core/spec/schema.h"

#include "absl/strings/ascii.h"
#include "core/spec/text.h"
#include "fmt/core.h"

namespace paceline::spec {

const FieldDescriptor* FindField(const Descriptor& message, std::string_view name) {
  for (int i = 0; i < message.field_count(); ++i) {
    if (message.field(i)->json_name() == name) return message.field(i);
  }
  return nullptr;
}

const pb::FieldRule& RuleOf(const FieldDescriptor& field) {
  return field.options().GetExtension(pb::rule);
}

std::string WordOf(const EnumValueDescriptor& value) {
  std::string prefix;
  for (const char c : value.type()->name()) {
    if (absl::ascii_isupper(c) && !prefix.empty()) prefix += '_';
    prefix += absl::ascii_tolower(c);
  }
  prefix += '_';
  std::string word = absl::AsciiStrToLower(value.name());
  if (word.starts_with(prefix)) word.erase(0, prefix.size());
  return word;
}

std::string JoinPath(std::string_view parent, std::string_view key) {
  return fmt::format("{}{}{}", parent, parent.empty() ? "" : ".",
                     key.empty() ? Quote(key) : Excerpt(key));
}

std::string ListChoices(const std::vector<std::string>& words) {
  std::string text;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i > 0) text += i + 1 == words.size() ? " or " : ", ";
    text += words[i];
  }
  return text;
}

std::string ListChoices(const std::vector<const FieldDescriptor*>& fields) {
  std::vector<std::string> names;
  names.reserve(fields.size());
  for (const FieldDescriptor* field : fields) names.push_back(field->json_name());
  return ListChoices(names);
}

}  // namespace paceline::spec
