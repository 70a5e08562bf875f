// One step's gradients for one chunk, and for the rows that come with them. Reduce() sums them. A
// server that fuses the sum into its optimizer's loop takes the same terms from Terms().
//
// What it sums depends on the contributions alone: not on who sent them, in what order or how
// often, on which subtrees were summed beforehand, or on where the chunk ends.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/base/exact_sum.h"
#include "core/model/declaration.h"
#include "core/model/layout.h"
#include "core/runtime/buffer.h"
#include "core/runtime/work.h"
#include "core/state/gradient.h"
#include "core/state/tables/rows.h"
#include "kernels/mean.h"
#include "proto/protocol.pb.h"

namespace paceline {

// Whether a push has the results of one whole subtree of its step, in order.
bool IsSubtree(const pb::Push& push);
// Adds the results of the next push to a sum's. They have been found to agree on the
// hyperparameters, so only the very first keeps those.
void AppendResults(const pb::Push& push, pb::Push& sum);
// Whether any of its results adds to the gradient of that tensor.
bool HasGradient(const pb::Push& push, uint32_t tensor);

// The floats of a sum that have been made so far, and the sum of their squares.
struct PartialSum {
  // Adds the squares of one tensor's floats within one block, or of one row.
  void Count(double sum) {
    finite = finite && std::isfinite(sum);
    if (finite) squares.Add(sum);
  }

  RangeSet floats;
  ExactSum squares;
  bool finite = true;
};

// Calls visit(piece) for the parts of `floats` within each block, and counts them as work. A norm
// is made of those, because they are the same wherever chunks end.
void ForEachBlock(Range floats, const auto& visit) {
  for (uint64_t begin = floats.begin; begin < floats.end;) {
    const Range piece{begin, std::min(floats.end, begin + kBlockFloats - begin % kBlockFloats)};
    visit(piece);
    CountWork(piece.bytes());
    begin = piece.end;
  }
}

class Accumulator {
 public:
  // Keeps the references.
  Accumulator(const pb::Declaration& declaration, const Layout& layout, uint32_t micro_batches);

  // Forgets all that it holds. Step 0 takes nothing.
  void Open(Step step, const Stripes& chunk);
  [[nodiscard]] const Stripes& chunk() const { return chunk_; }

  // Whether this brings a missing micro-batch of the step, computed at the weights before it.
  [[nodiscard]] bool Wants(const pb::Push& push) const;
  // Keeps a wanted gradient, unread, in place of any that it covers. Fails with InvalidArgument if
  // it is malformed, and with FailedPrecondition if trainers disagree on the hyperparameters.
  absl::Status Keep(Gradient gradient);

  [[nodiscard]] std::vector<MicroBatch> Held() const;
  // In the order of their micro-batches.
  [[nodiscard]] std::vector<const Gradient*> Gradients() const;
  [[nodiscard]] size_t pushes() const { return entries_.size(); }
  [[nodiscard]] bool complete() const { return held_ > 0 && held_ == first().micro_batches(); }
  // Null unless that micro-batch is held.
  [[nodiscard]] const pb::MicroBatchResult* result(MicroBatch micro_batch) const {
    return results_[micro_batch];
  }

  // The state that a held micro-batch carries to the next step.
  [[nodiscard]] Slice Carried(MicroBatch micro_batch) const;
  // The size of the gradients that it holds.
  [[nodiscard]] uint64_t bytes() const;

  // The methods below need at least one gradient.

  // Sums the weighted gradients and divides them. Stores the dense result in `out`, with the
  // buffers merged, unless that is null, and keeps the rows'. `out` may be the first gradient.
  // Returns the squares that are this accumulator's to count, which include the rows' if
  // `counts_rows`. While this or Terms() runs on one thread, another may use the const methods,
  // except for reduced_rows(). It leaves out the floats that are `done`, and counts their squares.
  pb::Ready Reduce(double divisor, float* out, bool counts_rows, PartialSum done = {});
  // One push for all that it holds, with no floats of the chunk. Its rows are left in `rows`, and
  // are valid until this is called or opened again. Needs complete().
  Gradient Summarize(std::vector<RowList>& rows);
  // Adds the squares of each push apart, to show whose gradient is too large.
  void Itemize(pb::Ready& ready) const;
  // Lets go of the dense gradients, once their sum is kept elsewhere.
  void DropDense();
  [[nodiscard]] RowList reduced_rows(size_t table) const { return row_sums_[table].rows(); }

  [[nodiscard]] double TotalWeight() const;
  [[nodiscard]] bool HasGradient(uint32_t tensor) const;
  // The terms that have a gradient for `tensor`, from float `begin` on. Valid until the next call.
  std::span<kernels::Term> Terms(uint32_t tensor, uint64_t begin);
  [[nodiscard]] const ParameterGroups& groups() const {
    return first().results(0).outcome().groups();
  }
  // The step's line of the ledger.
  [[nodiscard]] pb::StepRecord Record(const pb::Decision& decision) const;

 private:
  struct Entry {
    Gradient gradient;
    std::vector<RowList> rows;
  };

  [[nodiscard]] const pb::Push& first() const { return entries_.begin()->second.gradient.push; }
  [[nodiscard]] absl::Status Check(const Gradient& gradient) const;
  // What to multiply its gradient for `tensor` by: 0 if it has none.
  [[nodiscard]] float Factor(const pb::Push& push, uint32_t tensor) const;
  void SumRows(size_t table, double divisor, RowSum& sum) const;

  const pb::Declaration& declaration_;
  const Layout& layout_;
  RowFormat row_format_;

  Step step_{};
  Stripes chunk_;
  std::map<uint32_t, Entry> entries_;  // By their first micro-batch.
  std::vector<const pb::MicroBatchResult*> results_;
  uint32_t held_ = 0;

  std::vector<kernels::Term> terms_;
  std::vector<RowSum> row_sums_;
  std::vector<RowSum> summarized_rows_;
};

}  // namespace paceline
