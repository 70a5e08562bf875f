#include "operator/control/work_queue.h"

#include <algorithm>

#include "operator/kube/client.h"

namespace paceline::kube {
namespace {

constexpr Duration kRest = std::chrono::milliseconds(50);
constexpr Duration kLongestRetryDelay = std::chrono::seconds(10);

}  // namespace

Duration RetryDelay(int failures) {
  return std::min(kRest * (1 << std::min(failures, 16)), kLongestRetryDelay);
}

void WorkQueue::Add(const JobKey& key, Time due) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[key];
  line_.erase({entry.turn(), key});
  entry.due = std::min(entry.due, std::max(due, Now()));
  if (entry.taken) return;
  line_.emplace(entry.turn(), key);
  changed_.notify_all();
}

std::optional<JobKey> WorkQueue::Take(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto next_turn = [&] { return line_.empty() ? kNever : line_.begin()->first; };
  while (!stop.stop_requested()) {
    if (const Time turn = next_turn(); turn > Now()) {
      changed_.wait_until(lock, stop, turn, [&] { return next_turn() < turn; });
      continue;
    }
    JobKey key = line_.extract(line_.begin()).value().second;
    Entry& entry = entries_.at(key);
    if (std::exchange(entry.due, kNever) != kNever) {
      entry.taken = true;
      return key;
    }
    entries_.erase(key);
  }
  return std::nullopt;
}

void WorkQueue::Done(const JobKey& key, bool failed) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_.at(key);
  entry.taken = false;
  entry.failures = failed ? entry.failures + 1 : 0;
  entry.rest_until = Now() + RetryDelay(entry.failures);
  if (failed) entry.due = entry.rest_until;
  line_.emplace(entry.turn(), key);
  changed_.notify_all();
}

size_t WorkQueue::backlog() const {
  const std::scoped_lock lock(mutex_);
  return std::distance(line_.begin(), line_.lower_bound({Now(), {}}));
}

}  // namespace paceline::kube
