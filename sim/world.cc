#include "sim/world.h"

#include <algorithm>

namespace paceline::sim {

void World::At(Time time, std::function<void()> action) {
  events_.push_back({{std::max(time, now_), ++scheduled_}, std::move(action)});
  std::ranges::push_heap(events_, std::greater(), &Event::order);
}

bool World::RunNextEvent() {
  if (events_.empty()) return false;
  std::ranges::pop_heap(events_, std::greater(), &Event::order);
  const Event event = std::move(events_.back());
  events_.pop_back();
  now_ = event.order.first;
  ++report_.events;
  report_.fingerprint = Scramble(report_.fingerprint ^ now_.time_since_epoch().count());
  event.action();
  return true;
}

void World::Write(std::string_view line) {
  tracer_(fmt::format("{:11.6f} {}", ToSeconds(now_.time_since_epoch()), line));
}

}  // namespace paceline::sim
