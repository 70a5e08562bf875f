#include "io/posix/starvation.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <utility>

namespace paceline {
namespace {

constexpr Duration kSampleInterval = std::chrono::seconds(1);
// A starved process also sleeps now and then.
constexpr int kSamplesOfGrace = 2;

}  // namespace

bool StarvationGauge::IsStarved(Time now) {
  MaybeSample(now);
  return samples_left_ > 0;
}

bool StarvationGauge::IsFrozen(Time now) {
  MaybeSample(now);
  return stopped_samples_ >= kSamplesOfGrace;
}

void StarvationGauge::MaybeSample(Time now) {
  if (now - sampled_ < kSampleInterval) return;
  int64_t running = 0;
  int64_t waiting = 0;
  std::ifstream(fmt::format("/proc/{}/schedstat", process_)) >> running >> waiting;
  const Duration waited = Duration(waiting) - std::exchange(waited_, Duration(waiting));
  const Duration passed = now - std::exchange(sampled_, now);
  samples_left_ = 2 * waited > passed ? kSamplesOfGrace : std::max(samples_left_ - 1, 0);

  // The state follows the program's name, which is in parentheses and may have any character.
  std::string stat;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process_)), stat, '\0');
  const std::string after_name = stat.substr(stat.rfind(')') + 1);
  const bool stopped = after_name.starts_with(" T") || after_name.starts_with(" t");
  stopped_samples_ = stopped ? std::min(stopped_samples_ + 1, kSamplesOfGrace) : 0;
}

}  // namespace paceline
