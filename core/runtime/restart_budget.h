// Decides whether and when to start a process again. Only restarts without progress count, so a
// long job may lose any number of processes, while one that crashes in place soon gives up.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/base/types.h"

namespace paceline {

class RestartBudget {
 public:
  // `furthest` is the highest step that the job has ever reached: a replay is not progress.
  // Returns how long to wait before the restart, or nothing if `limit` restarts did not help.
  std::optional<Duration> Spend(Step furthest, int32_t limit) {
    if (furthest > furthest_) spent_ = 0;
    furthest_ = std::max(furthest_, furthest);
    if (spent_ >= limit) return std::nullopt;
    const int32_t before = spent_++;
    return before == 0 ? Duration() : kFirstDelay * (1 << std::min(before - 1, kMaxDoublings));
  }

 private:
  static constexpr Duration kFirstDelay = std::chrono::milliseconds(50);
  static constexpr int32_t kMaxDoublings = 8;

  Step furthest_{};
  int32_t spent_ = 0;
};

}  // namespace paceline
