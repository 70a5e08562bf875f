#include "core/runtime/tracer.h"

#include <algorithm>
#include <utility>

#include "proto/protocol.pb.h"

namespace paceline {
namespace {

// A step that never ends, with a server that keeps answering lookups, must not fill the memory.
constexpr size_t kMaxSpans = 100'000;

}  // namespace

void Tracer::Follow(const pb::Plan& plan) {
  job_ = plan.name();
  const pb::ProfileSpec& spec = plan.spec().profile();
  steps_ = {spec.steps().begin(), spec.steps().end()};
  ranges_.clear();
  const auto add = [&](const pb::ProfileSpec::Range& range) {
    ranges_.push_back({static_cast<uint64_t>(range.from()), static_cast<uint64_t>(range.to()) + 1});
  };
  if (spec.has_range()) add(spec.range());
  std::ranges::for_each(plan.profiles(), add);
}

bool Tracer::Wants(Step step) const {
  const auto has = [&](Range range) { return range.Contains({step, Next(step)}); };
  return step > taken_ && (steps_.contains(step) || std::ranges::any_of(ranges_, has));
}

void Tracer::Add(size_t lane, const Span& span) {
  if (!Wants(span.activity.step)) return;
  std::vector<Span>& spans = recordings_[span.activity.step].lanes[lane].spans;
  if (spans.size() < kMaxSpans) spans.push_back(span);
}

bool Tracer::AddEvents(size_t lane, Step step, std::string_view events) {
  if (!Wants(step)) return true;
  std::string& text = recordings_[step].lanes[lane].events;
  if (text.size() + events.size() > kMaxEventBytes) return false;
  text += events;
  return true;
}

std::optional<Tracer::Recording> Tracer::Take(Step end) {
  if (recordings_.empty() || recordings_.begin()->first >= end) return std::nullopt;
  auto first = recordings_.extract(recordings_.begin());
  taken_ = first.mapped().step = first.key();
  return std::move(first.mapped());
}

void Tracer::GoBackTo(Step step) {
  recordings_.erase(recordings_.upper_bound(step), recordings_.end());
  taken_ = std::min(taken_, step);
}

}  // namespace paceline
