// How long work takes in a run. The simulated models are tiny, so time is stretched until one pass
// over the model takes as long as it would for a large one on a busy machine.
#pragma once

#include <cstdint>
#include <limits>

#include "core/base/types.h"

namespace paceline::sim {

struct Pace {
  Duration pass{};  // Zero if work takes no time.
  uint64_t model_bytes = 1;

  [[nodiscard]] Duration TimeFor(uint64_t bytes) const {
    return Duration(pass.count() * static_cast<int64_t>(bytes) / static_cast<int64_t>(model_bytes));
  }
  [[nodiscard]] uint64_t BytesIn(Duration time) const {
    return pass == Duration() ? std::numeric_limits<uint32_t>::max()
                              : model_bytes * time.count() / pass.count();
  }
};

}  // namespace paceline::sim
