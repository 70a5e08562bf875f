// Messages as JSON and back, in the spelling of the job file. Any thread may call it.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace paceline {

// Names are camelCase, in the order of declaration, and a map's keys are sorted. Unlike protobuf's
// own JSON, 64-bit integers are numbers, enums are lower-case words without their type's prefix
// (MODE_SYNC is "sync"), and non-finite numbers are null. Floating-point numbers have the fewest
// digits that read back exactly, bytes are base64, and invalid UTF-8 becomes U+FFFD.
//
// A field that is not set is left out, except that proto3 fields without presence are written even
// when zero or empty. With `indent` 0 the result is one line. It never ends in a newline.
std::string ToJson(const google::protobuf::Message& message, int indent = 0);

// `text` as a JSON string.
std::string QuoteJson(std::string_view text);

// The value of one field of `message` on one line; its default if it is not set.
std::string FieldToJson(const google::protobuf::Message& message,
                        const google::protobuf::FieldDescriptor& field);

// Reads what ToJson wrote of a job's records, which have no signed integers, floats or bytes.
// Unlike protobuf's own parser, it takes null for NaN. Unknown fields are passed over. A field
// whose name is in `required` must be there, at any depth. DataLoss says what is wrong.
absl::Status FromJson(std::string_view text, std::initializer_list<std::string_view> required,
                      google::protobuf::Message& message);

}  // namespace paceline
