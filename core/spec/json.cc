#include "core/spec/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "core/spec/schema.h"
#include "core/spec/text.h"
#include "fmt/format.h"
#include "google/protobuf/struct.pb.h"

namespace paceline {
namespace spec {
namespace {

using Json = nlohmann::ordered_json;
using Names = std::initializer_list<std::string_view>;

// The index of a field that is not repeated.
constexpr int kSingular = -1;

double ParseDouble(std::string_view digits) {
  double number = 0;
  std::from_chars(digits.begin(), digits.end(), number);
  return number;
}

// The operator replaces a job's pods when the hash of its spec's JSON changes, so every release
// must spell a spec alike. This undoes the three ways in which nlohmann's spelling differs from
// ours:
// - It has short escapes, such as \t for \u0009.
// - It writes 1 as 1.0, which Go also refuses for an integer.
// - It may write more digits than are needed, such as 0.0006489999999999999 for 0.000649. That was
//   measured for 83 of 126,000 decimals with up to four significant digits.
std::string Respell(std::string_view json) {
  std::string out;
  out.reserve(json.size());
  bool in_string = false;
  for (size_t length = 0; !json.empty(); json.remove_prefix(length)) {
    const char first = json.front();
    if (first == '\\') {
      length = 2;
      const size_t control = std::string_view("bfrt").find(json[1]);
      out += control == json.npos ? std::string(json.substr(0, length))
                                  : fmt::format("\\u{:04x}", int{"\b\f\r\t"[control]});
    } else if (!in_string && absl::ascii_isdigit(first)) {
      const std::string_view number = json.substr(0, json.find_first_not_of("0123456789.e+-"));
      length = number.size();
      const bool is_integer = std::ranges::all_of(number, absl::ascii_isdigit);
      out += is_integer ? std::string(number) : fmt::format("{}", ParseDouble(number));
    } else {
      length = 1;
      if (first == '"') in_string = !in_string;
      out += first;
    }
  }
  return out;
}

Json MessageAsJson(const Message& message);

Json ValueAsJson(const Message& message, const FieldDescriptor& field, int index = kSingular) {
  const Reflection& reflection = *message.GetReflection();
  const auto get = [&](auto singular, auto repeated) {
    return index == kSingular ? (reflection.*singular)(message, &field)
                              : (reflection.*repeated)(message, &field, index);
  };
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return get(&Reflection::GetInt32, &Reflection::GetRepeatedInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return get(&Reflection::GetInt64, &Reflection::GetRepeatedInt64);
    case FieldDescriptor::CPPTYPE_UINT32:
      return get(&Reflection::GetUInt32, &Reflection::GetRepeatedUInt32);
    case FieldDescriptor::CPPTYPE_UINT64:
      return get(&Reflection::GetUInt64, &Reflection::GetRepeatedUInt64);
    case FieldDescriptor::CPPTYPE_FLOAT:  // A cast would turn 0.1 into 0.10000000149011612.
      return ParseDouble(fmt::to_string(get(&Reflection::GetFloat, &Reflection::GetRepeatedFloat)));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return get(&Reflection::GetDouble, &Reflection::GetRepeatedDouble);
    case FieldDescriptor::CPPTYPE_BOOL:
      return get(&Reflection::GetBool, &Reflection::GetRepeatedBool);
    case FieldDescriptor::CPPTYPE_ENUM: {
      const int number = get(&Reflection::GetEnumValue, &Reflection::GetRepeatedEnumValue);
      const EnumValueDescriptor* value = field.enum_type()->FindValueByNumber(number);
      return value != nullptr ? Json(WordOf(*value)) : Json(number);
    }
    case FieldDescriptor::CPPTYPE_STRING: {
      const std::string text = get(&Reflection::GetString, &Reflection::GetRepeatedString);
      return field.type() == FieldDescriptor::TYPE_BYTES ? absl::Base64Escape(text)
                                                         : ValidUtf8(text);
    }
    default:
      return MessageAsJson(index == kSingular
                               ? reflection.GetMessage(message, &field)
                               : reflection.GetRepeatedMessage(message, &field, index));
  }
}

Json FieldAsJson(const Message& message, const FieldDescriptor& field) {
  if (!field.is_repeated()) return ValueAsJson(message, field);
  const Reflection& reflection = *message.GetReflection();
  const int size = reflection.FieldSize(message, &field);
  if (!field.is_map()) {
    Json list = Json::array();
    for (int i = 0; i < size; ++i) list.push_back(ValueAsJson(message, field, i));
    return list;
  }
  std::map<std::string, Json> sorted;
  for (int i = 0; i < size; ++i) {
    const Message& entry = reflection.GetRepeatedMessage(message, &field, i);
    const Json key = ValueAsJson(entry, *field.message_type()->map_key());
    sorted[key.is_string() ? key.get<std::string>() : key.dump()] =
        ValueAsJson(entry, *field.message_type()->map_value());
  }
  return Json::object_t(std::move_iterator(sorted.begin()), std::move_iterator(sorted.end()));
}

bool IsWritten(const Message& message, const FieldDescriptor& field) {
  const Reflection& reflection = *message.GetReflection();
  if (field.has_presence()) return reflection.HasField(message, &field);
  return field.file()->syntax() == google::protobuf::FileDescriptor::SYNTAX_PROTO3 ||
         reflection.FieldSize(message, &field) > 0;
}

Json MessageAsJson(const Message& message) {
  const Descriptor& type = *message.GetDescriptor();
  // Struct, ListValue and Value each stand for the one field that they hold.
  const bool untyped = type.file() == google::protobuf::Struct::descriptor()->file();
  Json::object_t members;
  members.reserve(type.field_count());  // Growing would copy the members.
  for (const FieldDescriptor* field : FieldsOf(type)) {
    if (!IsWritten(message, *field)) continue;
    if (untyped) return field->enum_type() != nullptr ? Json() : FieldAsJson(message, *field);
    members.emplace_back(field->json_name(), FieldAsJson(message, *field));
  }
  return untyped ? Json() : Json(std::move(members));
}

std::string Dump(const Json& json, int indent = 0) {
  return Respell(json.dump(indent > 0 ? indent : -1));
}

// The readers throw what is wrong. They recurse only as deep as the message's type nests.
void ReadMessage(const nlohmann::json& object, Names required, Message& message);

// Sets `field`, or appends to it if it is repeated. Errors call the value `name`.
void ReadValue(const nlohmann::json& value, std::string_view name, Names required,
               const FieldDescriptor& field, Message& message) {
  const Reflection& reflection = *message.GetReflection();
  const auto store = [&](auto set, auto add, auto read) {
    (reflection.*(field.is_repeated() ? add : set))(&message, &field, std::move(read));
  };
  const auto expect = [&](bool holds, std::string_view what) {
    if (!holds) throw std::runtime_error(fmt::format("its `{}` is not {}", Excerpt(name), what));
  };
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_UINT32:
      expect(value.is_number_unsigned() && value.get<uint64_t>() <= UINT32_MAX, "a whole number");
      return store(&Reflection::SetUInt32, &Reflection::AddUInt32, value.get<uint32_t>());
    case FieldDescriptor::CPPTYPE_UINT64:
      expect(value.is_number_unsigned(), "a whole number");
      return store(&Reflection::SetUInt64, &Reflection::AddUInt64, value.get<uint64_t>());
    case FieldDescriptor::CPPTYPE_DOUBLE:
      expect(value.is_number() || value.is_null(), "a number");
      return store(&Reflection::SetDouble, &Reflection::AddDouble,
                   value.is_null() ? std::nan("") : value.get<double>());
    case FieldDescriptor::CPPTYPE_BOOL:
      expect(value.is_boolean(), "true or false");
      return store(&Reflection::SetBool, &Reflection::AddBool, value.get<bool>());
    case FieldDescriptor::CPPTYPE_STRING:
      expect(value.is_string(), "text");
      return store(&Reflection::SetString, &Reflection::AddString, value.get<std::string>());
    case FieldDescriptor::CPPTYPE_ENUM:
      for (int i = 0; i < field.enum_type()->value_count(); ++i) {
        const EnumValueDescriptor* each = field.enum_type()->value(i);
        if (value == WordOf(*each)) return store(&Reflection::SetEnum, &Reflection::AddEnum, each);
      }
      return expect(false, "known");
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return ReadMessage(value, required,
                         field.is_repeated() ? *reflection.AddMessage(&message, &field)
                                             : *reflection.MutableMessage(&message, &field));
    default:
      return expect(false, "of a type that can be read");
  }
}

void ReadMessage(const nlohmann::json& object, Names required, Message& message) {
  if (!object.is_object()) throw std::runtime_error("expected a JSON object");
  for (const FieldDescriptor* field : FieldsOf(*message.GetDescriptor())) {
    const std::string& name = field->json_name();
    const auto found = object.find(name);
    if (found == object.end()) {
      if (std::ranges::count(required, name) == 0) continue;
      throw std::runtime_error(fmt::format("it has no `{}`", name));
    }
    if (field->is_map()) {
      if (!found->is_object()) throw std::runtime_error("expected a JSON object");
      for (const auto& [key, value] : found->items()) {
        Message& entry = *message.GetReflection()->AddMessage(&message, field);
        entry.GetReflection()->SetString(&entry, field->message_type()->map_key(), key);
        ReadValue(value, key, required, *field->message_type()->map_value(), entry);
      }
    } else if (field->is_repeated()) {
      if (!found->is_array()) throw std::runtime_error(fmt::format("its `{}` is not a list", name));
      for (const nlohmann::json& item : *found) ReadValue(item, name, required, *field, message);
    } else {
      ReadValue(*found, name, required, *field, message);
    }
  }
}

}  // namespace
}  // namespace spec

std::string ToJson(const google::protobuf::Message& message, int indent) {
  return spec::Dump(spec::MessageAsJson(message), indent);
}

std::string QuoteJson(std::string_view text) { return spec::Dump(ValidUtf8(text)); }

std::string FieldToJson(const google::protobuf::Message& message,
                        const google::protobuf::FieldDescriptor& field) {
  return spec::Dump(spec::FieldAsJson(message, field));
}

absl::Status FromJson(std::string_view text, std::initializer_list<std::string_view> required,
                      google::protobuf::Message& message) {
  // The parser would take a zero byte for the end of the text.
  if (text.find('\0') != std::string_view::npos) return absl::DataLossError("it has a zero byte");
  try {
    // The parser does not recurse. A callback to limit its depth would take quadratic time.
    spec::ReadMessage(nlohmann::json::parse(text), required, message);
    return absl::OkStatus();
  } catch (const nlohmann::json::exception&) {
    return absl::DataLossError("it is not JSON");
  } catch (const std::runtime_error& error) {
    return absl::DataLossError(error.what());
  }
}

}  // namespace paceline
