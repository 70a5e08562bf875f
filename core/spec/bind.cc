#include "core/spec/bind.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "core/spec/scalar.h"
#include "core/spec/suggest.h"
#include "core/spec/value.h"
#include "fmt/core.h"
#include "google/protobuf/struct.pb.h"

namespace paceline::spec {
namespace {

using Kind = Node::Kind;
using google::protobuf::Struct;
using google::protobuf::Value;

std::string ItemPath(std::string_view list, size_t index) {
  return fmt::format("{}[{}]", list, index);
}

// The functions that return a bool say whether the value was readable.
class Binder {
 public:
  explicit Binder(Problems& problems) : problems_(problems) {}

  void BindMessage(const Node& mapping, const std::string& path, Message& message) {
    const Descriptor& type = *message.GetDescriptor();
    std::vector<const Child*> unknown;
    for (const Child* entry : DistinctEntries(mapping, path)) {
      const FieldDescriptor* field = FindField(type, entry->key);
      if (field == nullptr) {
        unknown.push_back(entry);
      } else if (entry->value->kind != Kind::kNull || field->containing_oneof() != nullptr) {
        const std::string field_path = JoinPath(path, entry->key);
        problems_.MarkGiven(field_path, entry->origin);
        if (!BindField(*entry, field_path, *field, message)) problems_.MarkUnreadable(field_path);
      }
    }
    for (const Child* entry : unknown) ReportUnknown(*entry, path, type);
    CheckRequired(type, path);
  }

 private:
  bool Fail(const Child& child, std::string_view path, std::string_view message) {
    problems_.Add(child.origin, path, message);
    return false;
  }

  bool Expect(Kind kind, const Child& child, std::string_view path) {
    return child.value->kind == kind ||
           Fail(child, path, Mismatch(kind == Kind::kList ? "a list" : "a mapping", *child.value));
  }

  // Reports each repetition of a key, and leaves it out.
  std::vector<const Child*> DistinctEntries(const Node& mapping, std::string_view path) {
    std::vector<const Child*> entries;
    std::map<std::string_view, Origin> seen;
    for (const Child& entry : mapping.children) {
      const auto [first, is_new] = seen.emplace(entry.key, entry.origin);
      if (is_new) {
        entries.push_back(&entry);
      } else {
        Fail(entry, JoinPath(path, entry.key),
             first->second.source == 0
                 ? fmt::format("given twice, first on line {}", first->second.line)
                 : "given twice");
      }
    }
    return entries;
  }

  void ReportUnknown(const Child& entry, std::string_view path, const Descriptor& type) {
    const Suggestion suggestion = SuggestField(type, entry.key);
    Fail(entry, JoinPath(path, entry.key), "unknown field; " + suggestion.advice);
    if (suggestion.field == nullptr) return;
    // The field that was meant is not missing, but its value is unknown.
    const std::string meant = JoinPath(path, suggestion.field->json_name());
    if (!problems_.IsGiven(meant)) problems_.MarkUnreadable(meant);
  }

  void CheckRequired(const Descriptor& type, const std::string& path) {
    const auto is_missing = [&](const FieldDescriptor* field) {
      return problems_.IsLeftOut(JoinPath(path, field->json_name()));
    };
    for (const FieldDescriptor* field : FieldsOf(type)) {
      if (RuleOf(*field).required() && is_missing(field)) {
        problems_.Add(JoinPath(path, field->json_name()),
                      RuleOf(*field).has_equals()
                          ? "is required, and must be " + RuleOf(*field).equals()
                          : "is required");
      }
    }
    for (int i = 0; i < type.oneof_decl_count(); ++i) {
      const OneofDescriptor& oneof = *type.oneof_decl(i);
      if (oneof.options().GetExtension(pb::oneof_rule).required() &&
          std::ranges::all_of(FieldsOf(oneof), is_missing)) {
        problems_.Add(path, "needs " + ListChoices(FieldsOf(oneof)));
      }
    }
  }

  bool BindField(const Child& entry, const std::string& path, const FieldDescriptor& field,
                 Message& message) {
    if (field.is_map()) return BindMap(entry, path, field, message);
    if (field.is_repeated()) return BindList(entry, path, field, message);
    if (const OneofDescriptor* oneof = field.containing_oneof()) {
      if (const auto* rival = message.GetReflection()->GetOneofFieldDescriptor(message, oneof)) {
        return Fail(entry, path,
                    fmt::format("cannot be given with {}; choose one", rival->json_name()));
      }
    }
    return BindValue(entry, path, field, message);
  }

  bool BindList(const Child& entry, const std::string& path, const FieldDescriptor& field,
                Message& message) {
    if (!Expect(Kind::kList, entry, path)) return false;
    const std::vector<Child>& items = entry.value->children;
    const pb::FieldRule& rule = RuleOf(field);
    if (rule.required() && items.empty()) return Fail(entry, path, "must not be empty");
    if (rule.has_max_items() && std::ssize(items) > rule.max_items()) {
      return Fail(entry, path,
                  fmt::format("may have at most {} items, not {}", rule.max_items(), items.size()));
    }
    bool readable = true;
    for (size_t i = 0; i < items.size(); ++i) {
      readable &= BindValue(items[i], ItemPath(path, i), field, message);
    }
    return readable;
  }

  bool BindMap(const Child& map, const std::string& path, const FieldDescriptor& field,
               Message& message) {
    if (!Expect(Kind::kMapping, map, path)) return false;
    const Descriptor& type = *field.message_type();
    bool readable = true;
    for (const Child* entry : DistinctEntries(*map.value, path)) {
      if (entry->value->kind == Kind::kNull) continue;
      Message& pair = *message.GetReflection()->AddMessage(&message, &field);
      pair.GetReflection()->SetString(&pair, type.map_key(), entry->key);
      readable &= BindValue(*entry, JoinPath(path, entry->key), *type.map_value(), pair);
    }
    return readable;
  }

  // Binds a singular field, or the next item of a repeated one.
  bool BindValue(const Child& child, const std::string& path, const FieldDescriptor& field,
                 Message& message) {
    const Node& node = *child.value;
    if (field.message_type() == nullptr) {
      const absl::Status status = StoreScalar(node, field, message);
      return status.ok() || Fail(child, path, std::string(status.message()));
    }
    const bool only_chosen = node.kind == Kind::kNull && field.containing_oneof() != nullptr;
    if (!only_chosen && node.kind != Kind::kMapping) {
      const std::string fields = ListChoices(FieldsOf(*field.message_type()));
      const bool typed = field.message_type() != Struct::descriptor();
      return Fail(child, path, Mismatch(typed ? "a mapping with " + fields : "a mapping", node));
    }
    const Reflection& reflection = *message.GetReflection();
    Message* const nested = field.is_repeated() ? reflection.AddMessage(&message, &field)
                                                : reflection.MutableMessage(&message, &field);
    if (auto* untyped = google::protobuf::DynamicCastToGenerated<Struct>(nested)) {
      BindStruct(node, path, *untyped);
    } else {
      BindMessage(node, path, *nested);
    }
    return true;
  }

  // A pod template has no schema here, so its scalars are typed by their spelling.
  void BindStruct(const Node& mapping, const std::string& path, Struct& out) {
    for (const Child* entry : DistinctEntries(mapping, path)) {
      BindUntyped(*entry->value, JoinPath(path, entry->key), (*out.mutable_fields())[entry->key]);
    }
  }

  void BindUntyped(const Node& node, const std::string& path, Value& out) {
    switch (node.kind) {
      case Kind::kNull:
        return out.set_null_value(google::protobuf::NULL_VALUE);
      case Kind::kPlain:
        if (const auto truth = ParseBool(node.text)) return out.set_bool_value(*truth);
        if (const auto number = ParseNumber(node.text); number && std::isfinite(number->value)) {
          return out.set_number_value(number->value);
        }
        [[fallthrough]];
      case Kind::kString:
        return out.set_string_value(node.text);
      case Kind::kList: {
        google::protobuf::ListValue& list = *out.mutable_list_value();
        for (size_t i = 0; i < node.children.size(); ++i) {
          BindUntyped(*node.children[i].value, ItemPath(path, i), *list.add_values());
        }
        return;
      }
      case Kind::kMapping:
        return BindStruct(node, path, *out.mutable_struct_value());
    }
  }

  Problems& problems_;
};

}  // namespace

void Bind(const Node& mapping, Message& message, Problems& problems) {
  Binder(problems).BindMessage(mapping, "", message);
}

}  // namespace paceline::spec
