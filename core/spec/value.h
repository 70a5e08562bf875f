// Turns one YAML scalar into the value of one field, by the field's type and its rule.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "core/spec/schema.h"
#include "core/spec/yaml.h"

namespace paceline::spec {

// Sets `field`, or appends to it if it is repeated. It must not be a message. On failure `message`
// is unchanged, and the error says what was expected and found, without naming the field.
absl::Status StoreScalar(const Node& node, const FieldDescriptor& field, Message& message);

// "expected <expected>, found <a description of node>".
std::string Mismatch(std::string_view expected, const Node& found);

}  // namespace paceline::spec
