// Tells when a trainer has been at one task for much longer than its micro-batches take.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

#include "core/base/types.h"

namespace paceline::trainer {

class TaskClock {
 public:
  // As long as a group waits for a trainer that has not come to its reduction.
  void Start() {
    began_ = Time::clock::now();
    overdue_at_ = began_ + std::max<Duration>(std::chrono::seconds(2), 3 * pace_);
  }
  // The pace is that of the slowest micro-batch of late.
  void Stop(bool was_micro_batch) {
    overdue_at_ = kNever;
    if (was_micro_batch) pace_ = std::max<Duration>(Time::clock::now() - began_, pace_ * 3 / 4);
  }
  // Any thread may ask.
  [[nodiscard]] bool IsOverdue() const { return Time::clock::now() > overdue_at_.load(); }

 private:
  Time began_;
  Duration pace_{};
  std::atomic<Time> overdue_at_ = kNever;
};

}  // namespace paceline::trainer
