// The words of the protocol, as types.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>

namespace paceline {

// Each reads as an integer, but is never made from one, or from another, by accident.
enum Step : uint64_t {};        // Step n makes the n-th update. The initial weights are step 0's.
enum Generation : uint64_t {};  // One run of steps from a checkpoint, on one set of servers.
enum MicroBatch : uint32_t {};  // A piece of a step's batch, from 0.

constexpr Step Next(Step step) { return Step{step + 1}; }

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;
inline constexpr Time kNever = Time::max();

constexpr double ToSeconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// So that it is short when written out.
inline double ToWholeMicroseconds(double seconds) { return std::round(seconds * 1e6) / 1e6; }

// Saturates at a century, so that adding the result to a time cannot overflow.
constexpr Duration FromSeconds(double seconds) {
  return std::chrono::duration_cast<Duration>(
      std::chrono::duration<double>(std::min(seconds, 3e9)));
}

// A half-open range of floats in a flat array.
struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  [[nodiscard]] uint64_t size() const { return end - begin; }
  [[nodiscard]] uint64_t bytes() const { return size() * sizeof(float); }
  [[nodiscard]] bool empty() const { return begin == end; }
  [[nodiscard]] bool Contains(Range other) const {
    return begin <= other.begin && other.begin <= other.end && other.end <= end;
  }
  [[nodiscard]] Range Intersect(Range other) const {
    const uint64_t from = std::max(begin, other.begin);
    return {from, std::max(from, std::min(end, other.end))};
  }
  bool operator==(const Range&) const = default;
};

// Where part `i` begins when `total` things are cut into `parts`, the larger parts first.
constexpr uint64_t EvenCut(uint64_t total, uint64_t parts, uint64_t i) {
  return i * (total / parts) + std::min(i, total % parts);
}

// The exit statuses of `paceline run` and of every role.
enum ExitStatus : uint8_t {
  kExitSucceeded = 0,
  kExitFailed = 1,
  kExitBadInput = 2,
  kExitInterrupted = 130,
};

}  // namespace paceline
