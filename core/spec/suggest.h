// Guesses what a user meant by a name that a message does not have.
#pragma once

#include <string>
#include <string_view>

#include "core/spec/schema.h"

namespace paceline::spec {

struct Suggestion {
  const FieldDescriptor* field = nullptr;  // The field that `name` is a misspelling of, if any.
  std::string advice;                      // Never empty.
};

Suggestion SuggestField(const Descriptor& message, std::string_view name);

}  // namespace paceline::spec
