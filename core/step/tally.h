// One step's contributions to one run of a model's blocks, and to the rows that come with them.
//
// What it sums depends on the contributions alone: not on who sent them, in what order or how
// often, on which subtrees were summed beforehand, or on where the run ends.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/model/declaration.h"
#include "core/model/layout.h"
#include "core/node/buffer.h"
#include "core/tables/rows.h"
#include "kernels/mean.h"
#include "proto/protocol.pb.h"

namespace paceline {

// A push with all that belongs to it.
struct Parcel {
  pb::Push push;
  Slice dense;
  PackedRows rows;
};

// The micro-batches that a push covers. It must have a piece.
inline Range Covered(const pb::Push& push) {
  const uint64_t first = push.pieces(0).contribution().micro_batch();
  return {first, first + push.pieces_size()};
}

class Tally {
 public:
  // Keeps the references.
  Tally(const pb::Declaration& declaration, const Layout& layout, uint32_t micro_batches);

  // Forgets all that it holds. Step 0 takes nothing.
  void Open(Step step, Range range);
  [[nodiscard]] Range range() const { return range_; }

  // Whether this brings a missing micro-batch of the step, computed at the weights before it.
  [[nodiscard]] bool Wants(const pb::Push& push) const;
  // Keeps a wanted parcel, unread, in place of any that it covers. Fails with InvalidArgument if it
  // is malformed, and with FailedPrecondition if trainers disagree on the hyperparameters.
  absl::Status Add(Parcel parcel);

  [[nodiscard]] std::vector<MicroBatch> Held() const;
  [[nodiscard]] bool complete() const { return held_ > 0 && held_ == first().micro_batches(); }
  // Null unless it is held.
  [[nodiscard]] const pb::Piece* piece(MicroBatch micro_batch) const {
    return pieces_[micro_batch];
  }

  // The rest needs a parcel.

  // Sums the weighted gradients and divides them. Stores the dense result in `out`, with the
  // buffers merged, unless that is null, and keeps the rows'. Returns the squares that are this
  // tally's to count, which include the rows' if `counts_rows`.
  pb::Ready Reduce(double divisor, float* out, bool counts_rows);
  [[nodiscard]] RowList reduced_rows(size_t table) const { return row_sums_[table].rows(); }

  [[nodiscard]] double TotalWeight() const;
  [[nodiscard]] bool HasGradient(uint32_t tensor) const;
  // Those that have a gradient for `tensor`, from float `begin` on. Valid until the next call.
  std::span<kernels::Term> Terms(uint32_t tensor, uint64_t begin);
  [[nodiscard]] const Groups& groups() const { return first().pieces(0).outcome().groups(); }
  // The ledger's line.
  [[nodiscard]] pb::StepRecord Record(const pb::Verdict& verdict) const;

 private:
  struct Entry {
    Parcel parcel;
    std::vector<RowList> rows;
  };

  [[nodiscard]] const pb::Push& first() const { return entries_.begin()->second.parcel.push; }
  [[nodiscard]] absl::Status Check(const Parcel& parcel) const;
  // What to multiply its gradient for `tensor` by: 0 if it has none.
  [[nodiscard]] float Factor(const pb::Push& push, uint32_t tensor) const;

  const pb::Declaration& declaration_;
  const Layout& layout_;
  RowFormat row_format_;

  Step step_{};
  Range range_;
  std::map<uint32_t, Entry> entries_;  // By their first micro-batch.
  std::vector<const pb::Piece*> pieces_;
  uint32_t held_ = 0;

  std::vector<kernels::Term> terms_;
  std::vector<RowSum> row_sums_;
};

}  // namespace paceline
