// How long a trainer takes for a micro-batch.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/base/types.h"

namespace paceline {

class PaceGauge {
 public:
  void Add(Duration took, Time now) {
    last_ = {took, last_[0] > Duration() ? last_[0] : took};
    window_total_ += took;
    ++window_count_;
    if (now < window_end_) return;
    mean_ = window_total_ / window_count_;
    window_total_ = {};
    window_count_ = 0;
    window_end_ = now + kWindow;
  }

  // For dealing work: the quicker of the last two, so that one hiccup does not mark it as slow.
  [[nodiscard]] Duration quick() const { return std::min(last_[0], last_[1]); }
  // For people: the mean of the last half second, hiccups included.
  [[nodiscard]] Duration mean() const { return mean_; }

 private:
  static constexpr Duration kWindow = std::chrono::milliseconds(500);

  std::array<Duration, 2> last_{};
  Duration mean_{};
  Duration window_total_{};
  int64_t window_count_ = 0;
  Time window_end_{};
};

}  // namespace paceline
