// Sums a subtree of micro-batches while some of their backward passes are still running.
//
// It sums each run of floats as soon as every term has it, by the weights that the drafts claim.
// Those are the same operations in the same order as the accumulator's. So if the pushes bear the
// claims out, the accumulator has only the rest to sum. If not, it sums everything, and a wrong
// claim has cost time and never a bit.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/model/layout.h"
#include "core/reduce/bf16_codec.h"
#include "core/runtime/background.h"
#include "core/state/accumulator.h"
#include "core/state/gradient.h"

namespace paceline {

class EarlySum {
 public:
  // What there is to sum. All of it is of one step, and has its floats in arrays for one chunk.
  // Both ascend by their first micro-batch.
  struct Sources {
    std::span<const Gradient* const> whole;
    std::span<const Draft> drafts;
  };
  // It must outlive the sums. `codec` is null unless a micro-batch's gradient is to be rounded.
  struct Tools {
    Environment& env;
    const Layout& layout;
    const Bf16Codec* codec = nullptr;
  };

  // One term for each part of the subtree, or nothing if some part has none.
  static std::optional<std::vector<Draft>> Cover(Range subtree, Sources sources);

  // Unless `out` is empty, it gets the terms' sum or, if it `averages`, their mean.
  EarlySum(Tools tools, Stripes chunk, std::vector<Draft> terms, bool averages, Slice out);

  // Gets on with whatever all terms now have.
  void Advance(Sources sources);
  // Returns false while a background task is at work. Call it before the methods below.
  bool Settle();

  [[nodiscard]] const PartialSum& summed() const { return summed_; }
  // The total of the terms' weights.
  [[nodiscard]] double weight() const { return weight_; }
  // Whether what it has summed is what the accumulator would make of the subtree that it holds.
  [[nodiscard]] bool IsBorneOutBy(const Accumulator& accumulator) const;

 private:
  // Follows the term's draft, or the gradient that has come of it.
  void Update(size_t term, Sources sources);
  [[nodiscard]] PartialSum Sum(const RangeSet& floats) const;

  Tools tools_;
  Stripes chunk_;
  // A background task reads all but their `present`.
  std::vector<Draft> terms_;
  std::vector<bool> is_whole_;  // By term.
  double weight_ = 0;
  bool averages_;
  Slice out_;
  RangeSet unsummed_;
  PartialSum summed_;
  Background<PartialSum> summing_;
};

}  // namespace paceline
