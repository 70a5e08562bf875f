// A holder's head start on the mean of its chunk, and on its norm: one EarlySum in each step.
//
// An early mean that turns out wrong has been sent in vain. Where that keeps happening, as when two
// trainers race for a micro-batch, it is tried less and less often.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/reduce/bf16_codec.h"
#include "core/reduce/early_sum.h"
#include "core/state/shard.h"

namespace paceline {

class EarlyMean {
 public:
  // Keeps the references.
  EarlyMean(Environment& env, const pb::JobSpec& spec, const Shard& shard);

  // For the shard's open step, while its accumulator is not complete. Returns the floats of the
  // mean that are in `out` so far.
  RangeSet Advance(std::span<const Draft> drafts, const Slice& out);
  // Once it is complete: what it need not sum again. Null while a background task is at work.
  const PartialSum* Settle();

 private:
  Environment& env_;
  const Shard& shard_;
  std::optional<Bf16Codec> codec_;
  std::optional<EarlySum> sum_;

  Step settled_{};
  PartialSum done_;             // Of that step.
  uint64_t steps_to_skip_ = 0;  // After the next failure.
  uint64_t resumes_after_ = 0;  // A step.
};

}  // namespace paceline
