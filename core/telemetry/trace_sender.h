// Turns a member's recordings into files, and offers each to the coordinator until that has it.
#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "core/runtime/dialer.h"
#include "core/runtime/node.h"
#include "core/runtime/tracer.h"

namespace paceline {

// A trainer's events, and room for its spans.
inline constexpr size_t kMaxTraceBytes = 2 * Tracer::kMaxEventBytes;

class TraceSender {
 public:
  TraceSender(Environment& env, pb::Role role, uint32_t index, std::string host);

  // Sends what is recorded of the steps before `end`. A worker has so many `trainers`.
  void Advance(Step end, uint32_t trainers, Dialer& coordinator, Fence fence);
  void OnStored(const pb::Trace& trace);
  void GoBackTo(Step step);

 private:
  struct File {
    pb::Trace subject;
    Slice text;
    LinkId sent_on = LinkId::kNone;
  };

  void Render(const Tracer::Recording& recording, uint32_t trainers);
  void Queue(pb::Trace subject, const std::string& text);

  Environment& env_;
  pb::Role role_;
  uint32_t index_;
  std::string host_;
  std::deque<File> files_;
  uint64_t numbers_ = 0;
  int64_t epoch_ = 0;  // Unix microseconds when Now() was zero.
};

}  // namespace paceline
