// The steps of a ledger that went wrong: those that were skipped, and those with a loss that is not
// finite.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/base/types.h"
#include "proto/model.pb.h"

namespace paceline {

struct BadStep {
  enum class Cause : uint8_t {
    kGradient,    // Skipped, because its gradient is not finite.
    kRescaling,   // Skipped, because it overflowed under a loss scale that was then lowered.
    kWeightless,  // Skipped, because no micro-batch had any weight.
    kLoss,        // Applied, though its loss is not finite.
    kLocal,       // A local step of `diloco` in which a gradient or a loss was not finite.
  };

  Step line{};          // The ledger's step.
  uint64_t number = 0;  // The same, or the local step.
  Cause cause = Cause::kGradient;
};

class BadSteps {
 public:
  // False only for a line of the ledger that Add() would ignore. It is much quicker than parsing.
  static bool MayConcern(std::string_view line);

  // In the ledger's order.
  void Add(const pb::StepRecord& record);
  void CutAfter(Step step);

  [[nodiscard]] std::span<const BadStep> steps() const { return steps_; }
  [[nodiscard]] std::span<const BadStep> local_steps() const { return local_steps_; }
  // The lines that say `skipped`.
  [[nodiscard]] uint64_t skipped() const { return skipped_; }

 private:
  std::vector<BadStep> steps_;
  std::vector<BadStep> local_steps_;
  uint64_t skipped_ = 0;
};

}  // namespace paceline
