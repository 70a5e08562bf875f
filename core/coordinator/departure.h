// The wait for a last checkpoint, before the coordinator or a holder of state exits.
//
// It has no deadline, since a checkpoint takes as long as the model is large and the machine busy.
// It is given up when the state is lost, or when nothing has moved for a long time.
#pragma once

#include <cstdint>

#include "core/runtime/timeouts.h"

namespace paceline {

class Departure {
 public:
  struct Scene {
    Step committed{};  // As far as the coordinator has heard.
    Step checkpoint{};
    // The leader answers, and the job holds its whole state.
    bool running = false;
    // Needs `running`: the checkpoint has all that was asked for.
    bool satisfied = false;
    // Some state is gone for good, or this coordinator has never seen the job hold it.
    bool lost = false;
    // Members that outlived the last coordinator may have steps of which this one has yet to hear.
    bool uninformed = false;
    // Some process has got on with the checkpoint since the last call.
    bool moved = false;
  };
  enum class Outcome : uint8_t { kPending, kSaved, kGivenUp };

  Departure(const Timeouts& timeouts, Time now) : timeouts_(timeouts), looked_(now) {}

  // Call often. Time for which the coordinator itself stood still does not count.
  Outcome Review(const Scene& scene, Time now);
  [[nodiscard]] Time looked() const { return looked_; }

 private:
  Timeouts timeouts_;
  Time looked_;
  Duration stalled_{};
};

}  // namespace paceline
