// The parts of a step's time.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/base/types.h"

namespace paceline {

enum class Phase : uint8_t {
  kData,     // A trainer gets its samples,
  kCompute,  // and runs its model on them.
  kPush,     // Gradients are on their way out of a worker, or into a shard.
  kWait,
  kApply,  // They are summed, or an optimizer runs.
  kPull,   // Weights, rows or means are on their way.
};
inline constexpr std::array<std::string_view, 6> kPhaseNames = {"data", "compute", "push",
                                                                "wait", "apply",   "pull"};

// What a server, or one of a worker's trainers, is doing.
struct Activity {
  Phase phase = Phase::kWait;
  Step step{};
  std::optional<MicroBatch> micro_batch;

  bool operator==(const Activity&) const = default;
};

struct Span {
  Activity activity;
  Time begin{};
  Time end{};
};

}  // namespace paceline
