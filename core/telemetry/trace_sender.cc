#include "core/telemetry/trace_sender.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/runtime/identity.h"
#include "core/runtime/meter.h"
#include "core/telemetry/chrome_trace.h"

namespace paceline {
namespace {

// Held while the coordinator is away.
constexpr size_t kMaxHeldTraceBytes = 2 * kMaxTraceBytes;
constexpr size_t kMaxHeldTraces = 4096;
constexpr int64_t kClockNoiseMicroseconds = 1000;

pb::Trace Subject(pb::Role role, uint32_t index, Step step) {
  pb::Trace subject;
  subject.set_role(role);
  subject.set_index(index);
  subject.set_step(step);
  return subject;
}

}  // namespace

TraceSender::TraceSender(Environment& env, pb::Role role, uint32_t index, std::string host)
    : env_(env), role_(role), index_(index), host_(std::move(host)) {}

void TraceSender::Advance(Step end, uint32_t trainers, Dialer& coordinator, Fence fence) {
  while (const auto recording = env_.meter().tracer().Take(end)) Render(*recording, trainers);
  if (!coordinator.answered()) return;
  for (File& file : files_) {
    if (std::exchange(file.sent_on, coordinator.link()) == coordinator.link()) continue;
    pb::Message message = fence.Stamp();
    *message.mutable_trace() = file.subject;
    coordinator.Send(message, file.text);
  }
}

void TraceSender::OnStored(const pb::Trace& trace) {
  std::erase_if(files_, [&](const File& file) { return file.subject.number() == trace.number(); });
}

void TraceSender::GoBackTo(Step step) {
  std::erase_if(files_, [&](const File& file) { return file.subject.step() > step; });
  for (File& file : files_) file.sent_on = LinkId::kNone;  // The new generation has fenced them.
}

void TraceSender::Render(const Tracer::Recording& recording, uint32_t trainers) {
  const auto microseconds = [](Time time) {
    return std::chrono::floor<std::chrono::microseconds>(time.time_since_epoch()).count();
  };
  // Kept unless the clock has been set, so that each step ends exactly where the next begins.
  const int64_t epoch = std::llround(env_.UnixSeconds() * 1e6) - microseconds(env_.Now());
  if (std::abs(epoch - epoch_) > kClockNoiseMicroseconds) epoch_ = epoch;
  const auto draw = [&](const Tracer::Lane& lane, const pb::Trace& owner, ChromeTrace& trace) {
    trace.AddThread(ProcessName(owner.role(), owner.index()));
    std::vector<Span> spans = lane.spans;
    std::ranges::sort(spans, {}, [](const Span& span) { return std::pair(span.begin, span.end); });
    for (const auto& [activity, begin, end] : spans) {
      const std::optional<uint32_t> micro_batch = activity.micro_batch;
      trace.AddSpan(kPhaseNames[static_cast<size_t>(activity.phase)], epoch_ + microseconds(begin),
                    epoch_ + microseconds(end),
                    micro_batch ? fmt::format(R"(,"microBatch":{})", *micro_batch) : "");
    }
  };

  const std::string& job = env_.meter().tracer().job();
  const pb::Trace self = Subject(role_, index_, recording.step);
  ChromeTrace own(job, host_, self);
  for (const auto& [number, lane] : recording.lanes) {
    if (role_ != pb::ROLE_WORKER) {
      draw(lane, self, own);
      continue;
    }
    const pb::Trace trainer = Subject(pb::ROLE_TRAINER, index_ * trainers + number, recording.step);
    draw(lane, trainer, own);
    ChromeTrace trace(job, host_, trainer);
    draw(lane, trainer, trace);
    trace.AddEvents(lane.events);
    Queue(trainer, std::move(trace).Finish());
  }
  Queue(self, std::move(own).Finish());
}

void TraceSender::Queue(pb::Trace subject, const std::string& text) {
  size_t held = text.size();
  for (const File& file : files_) held += file.text.size();
  if (held > kMaxHeldTraceBytes || files_.size() == kMaxHeldTraces) {
    return env_.Log(Severity::kWarning,
                    fmt::format("dropping a trace of step {}: the coordinator has yet to take the "
                                "earlier ones",
                                subject.step()));
  }
  subject.set_number(++numbers_);
  files_.push_back({std::move(subject), HeapCopy(text)});
}

}  // namespace paceline
