// How a proto's fields and enum values are spelt in files and in messages.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"
#include "proto/rules.pb.h"

namespace paceline::spec {

using google::protobuf::Descriptor;
using google::protobuf::EnumValueDescriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::OneofDescriptor;
using google::protobuf::Reflection;

// The fields of a message or of a oneof, in the order of declaration.
template <typename Parent>
std::vector<const FieldDescriptor*> FieldsOf(const Parent& parent) {
  std::vector<const FieldDescriptor*> fields(parent.field_count());
  for (int i = 0; i < parent.field_count(); ++i) fields[i] = parent.field(i);
  return fields;
}

// By its camelCase name, or nullptr.
const FieldDescriptor* FindField(const Descriptor& message, std::string_view name);

const pb::FieldRule& RuleOf(const FieldDescriptor& field);

// "sync" for MODE_SYNC of the enum Mode.
std::string WordOf(const EnumValueDescriptor& value);

std::string JoinPath(std::string_view parent, std::string_view key);

// "a, b or c".
std::string ListChoices(const std::vector<std::string>& words);
std::string ListChoices(const std::vector<const FieldDescriptor*>& fields);

}  // namespace paceline::spec
