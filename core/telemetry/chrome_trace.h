// The text of one process's trace of one step, in Chrome's trace event format.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/types.h"
#include "proto/protocol.pb.h"

namespace paceline {

class ChromeTrace {
 public:
  ChromeTrace(std::string_view job, std::string_view host, const pb::Trace& subject);

  // Spans go to the last thread that was added.
  void AddThread(std::string_view name);
  // In microseconds since the Unix epoch. `arguments` are JSON members, each after a comma.
  void AddSpan(std::string_view name, int64_t begin, int64_t end, std::string_view arguments = "");
  // Each of these ends with a comma.
  void AddEvents(std::string_view events) { text_ += events; }

  std::string Finish() &&;

 private:
  Step step_;
  std::string name_;
  std::string text_;
  uint32_t threads_ = 0;
};

}  // namespace paceline
