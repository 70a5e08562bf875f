// Makes the lines of events.jsonl. The event log adds their times.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "google/protobuf/generated_enum_reflection.h"
#include "proto/insight.pb.h"

namespace paceline {

inline pb::Event MakeEvent(pb::Event::Kind kind, std::string text, const std::string& process = "",
                           const std::string& cause = "") {
  pb::Event event;
  event.set_kind(kind);
  event.set_text(std::move(text));
  if (!process.empty()) event.set_process(process);
  if (!cause.empty()) event.set_cause(cause);
  return event;
}

// "slow" for CAUSE_SLOW.
template <typename Cause>
std::string CauseWord(Cause cause) {
  const auto* value = google::protobuf::GetEnumDescriptor<Cause>()->FindValueByNumber(cause);
  if (value == nullptr) return "unknown";
  return absl::AsciiStrToLower(value->name().substr(std::string_view("CAUSE_").size()));
}

}  // namespace paceline
