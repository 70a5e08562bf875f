// Decides when a job's bad steps fail it, and tells of them as they come.
//
// All that it judges by is in the ledger, so a new coordinator, a rollback or a rerun comes to the
// same decision.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/checkpoint/bad_steps.h"
#include "proto/protocol.pb.h"

namespace paceline {

class SkipWatch {
 public:
  // The ledger ends at `step`, which is no news.
  explicit SkipWatch(Step step = {}) : start_(step), told_(step) {}

  // The ledger ends at `step`. Fails with Aborted at `maxSkippedSteps` in a row, or if the job
  // ends there with most steps bad. A streak counts from step `revised` on, and only once the job
  // has taken a step or ended, so that a mended program gets its chance.
  absl::Status Judge(const BadSteps& bad, Step step, const pb::Plan& plan, Step revised);

  // Sentences that cover the bad steps since the last call. The first comes at once, and later ones
  // are gathered over ever longer times, unless `now` is kNever.
  std::vector<std::string> TakeNews(const BadSteps& bad, Time now);

 private:
  // The latest run of consecutive bad steps.
  class Streak {
   public:
    // Reads on, and stops at the first that is too long.
    absl::Status Follow(std::span<const BadStep> all, Step revised, uint64_t limit);

   private:
    size_t read_ = 0;
    uint64_t last_ = 0;
    std::optional<BadStep> first_;
    uint64_t length_ = 0;
  };

  Step start_;
  Step revised_{};
  Streak streak_;
  Streak local_streak_;

  Step told_;
  Time quiet_until_{};
  Duration quiet_for_{};
};

}  // namespace paceline
