#include "io/posix/starvation.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <utility>

namespace paceline {
namespace {

constexpr Duration kSampleInterval = std::chrono::seconds(1);
// A starved process also sleeps now and then.
constexpr int kSamplesOfGrace = 2;

}  // namespace

bool StarvationGauge::IsStarved(Time now) {
  if (now - sampled_ >= kSampleInterval) {
    int64_t running = 0;
    int64_t waiting = 0;
    std::ifstream(fmt::format("/proc/{}/schedstat", process_)) >> running >> waiting;
    const Duration waited = Duration(waiting) - std::exchange(waited_, Duration(waiting));
    const Duration passed = now - std::exchange(sampled_, now);
    samples_left_ = 2 * waited > passed ? kSamplesOfGrace : std::max(samples_left_ - 1, 0);
  }
  return samples_left_ > 0;
}

}  // namespace paceline
