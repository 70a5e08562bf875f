#include "tools/view/recent_events.h"

#include "core/base/utf8.h"

namespace paceline {
namespace {

constexpr size_t kMaxEventTextBytes = 600;
constexpr size_t kMaxEventWordBytes = 64;

}  // namespace

void RecentEvents::Add(pb::Event event) {
  event.set_text(Abridge(event.text(), kMaxEventTextBytes));
  if (event.has_process()) event.set_process(Abridge(event.process(), kMaxEventWordBytes));
  if (event.has_cause()) event.set_cause(Abridge(event.cause(), kMaxEventWordBytes));
  std::map<uint64_t, pb::Event>& kept = kept_[SortOf(event.kind())];
  kept.emplace(count_++, event);  // A copy, which holds no room for the longer texts.
  if (kept.size() > kMaxOfEachSort) kept.erase(kept.begin());
}

std::vector<const pb::Event*> RecentEvents::InOrder() const {
  std::map<uint64_t, const pb::Event*> numbered;
  for (const auto& kept : kept_) {
    for (const auto& [number, event] : kept) numbered[number] = &event;
  }
  std::vector<const pb::Event*> events;
  events.reserve(numbered.size());
  for (const auto& [number, event] : numbered) events.push_back(event);
  return events;
}

RecentEvents::Sort RecentEvents::SortOf(pb::Event::Kind kind) {
  switch (kind) {
    case pb::Event::KIND_CHECKPOINT:
      return kCheckpoints;
    case pb::Event::KIND_JOINED:
      return kJoins;
    case pb::Event::KIND_STRAGGLING:
    case pb::Event::KIND_RECOVERED:
      return kStraggling;
    default:
      return kOthers;
  }
}

}  // namespace paceline
