// Tells how long a step may take before it is late: a little more than the last few did.
#pragma once

#include <chrono>
#include <cstddef>
#include <deque>

#include "core/base/median.h"
#include "core/base/types.h"

namespace paceline {

class StepTimer {
 public:
  void Add(Duration took) {
    recent_.push_back(took);
    if (recent_.size() > kRememberedSteps) recent_.pop_front();
    patience_ = LowerMedian<Duration>({recent_.begin(), recent_.end()}) * 3 / 2 + kNoise;
  }
  [[nodiscard]] Duration patience() const { return patience_; }

 private:
  static constexpr size_t kRememberedSteps = 9;
  // A difference below this is the scheduler's.
  static constexpr Duration kNoise = std::chrono::milliseconds(25);

  std::deque<Duration> recent_;
  Duration patience_ = std::chrono::seconds(1);
};

}  // namespace paceline
