// The memory behind a holder's share of the model: its chunks and its partitions of the tables,
// each with optimizer state, and the accumulator of the open step.
//
// A step calls accumulator().Keep() for each micro-batch, then Reduce(), then Apply(). The sums and
// the update of the flat arrays are background tasks. Tables are changed on the loop, since that
// costs by a step's rows and not by the model, so they can be read at any time.
//
// A shard has room for all its weights, but may *hold* only some: it has the optimizer's state of
// those, and updates them. A step leaves the others *stale*, until they are fetched from a holder.
//
// If trainers are replicas, Apply() only closes the step. Its gradient waits for their Call().
//
// The weights are updated in place. That tears nothing that matters: a step is applied only once
// every holder has all its micro-batches, so whoever still reads the old weights is computing a
// copy that can no longer count.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/base/range_set.h"
#include "core/model/batch_set.h"
#include "core/model/layout.h"
#include "core/model/placement.h"
#include "core/runtime/background.h"
#include "core/state/accumulator.h"
#include "core/state/own_states.h"
#include "core/state/tables/lookup.h"
#include "core/state/tables/row_log.h"
#include "core/state/tables/table.h"
#include "core/state/tensor_records.h"

namespace paceline {

// Up to this many micro-batches, reading every gradient twice moves fewer bytes than storing their
// mean.
inline constexpr int kMaxFusedMicroBatches = 3;
// Whether a holder may read the dense gradients again as it applies the step.
inline bool ServersFuseSums(const pb::JobSpec& spec) {
  return !AllReduces(spec) && spec.micro_batches() <= kMaxFusedMicroBatches;
}

// A run of a flat array, and its values.
struct Floats {
  Range range;
  Slice values;
};

// How to apply a step.
struct Update {
  pb::Decision decision;
  // The step's mean gradient, wherever the shard needs it. Without it, the optimizer's loop sums
  // the accumulator again.
  std::optional<std::vector<Floats>> means;

  // Of an asynchronous push: the batches that it stands for, each of which counts as a step.
  Range batches;
  // Its trainer never saw the present values of shared buffers, which it then moves only halfway.
  bool overtaken = false;
};

// What is left of a step for a trainer's own optimizer, if anything.
struct Applied {
  std::optional<pb::Task> rest;
};

class Shard {
 public:
  // It is empty, and stands after `step`. Any `first_weights` begin with the job's initial ones, as
  // far as those are frozen, and are two flat arrays of shared memory at least. It takes them over.
  Shard(Environment& env, const pb::Plan& plan, const Share& share, Step step,
        const Slice& first_weights = {});
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;

  // The last step that was applied. The open step is the next.
  [[nodiscard]] Step step() const { return step_; }
  [[nodiscard]] const pb::Declaration& declaration() const { return declaration_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] Range range() const { return share_.floats; }
  [[nodiscard]] const Share& share() const { return share_; }

  // The weights, then the optimizer's state.
  [[nodiscard]] const std::vector<Slice>& arrays() const { return arrays_; }
  // Of one of those, by their place in the whole model.
  [[nodiscard]] Slice At(uint32_t array, Range floats) const {
    return arrays_[array].Floats({floats.begin - range().begin, floats.end - range().begin});
  }

  [[nodiscard]] const RangeSet& held() const { return held_; }
  [[nodiscard]] const RangeSet& stale() const { return stale_; }
  [[nodiscard]] RangeSet frozen() const { return layout_.Frozen(updates_); }
  [[nodiscard]] bool began_with_frozen() const { return began_with_frozen_; }
  // For a shard that is about to be loaded with the state of `held`, and all but `stale` weights.
  void Expect(RangeSet held, RangeSet stale);
  // Those floats have been filled in with their values after step().
  void OnFetched(const RangeSet& weights, const RangeSet& state);
  // Lets go of all other state, and of its memory.
  void HoldOnly(const RangeSet& floats);

  // For a trainer's own optimizer: the weights, and after them the gradient that Apply() leaves.
  [[nodiscard]] const Slice& optimizer_buffer() const { return optimizer_buffer_; }
  // By table. Null where it has no partition.
  [[nodiscard]] const std::vector<std::unique_ptr<Table>>& tables() const { return tables_; }
  RowLog& row_log() { return row_log_; }
  // Its tables are not yet those of step().
  [[nodiscard]] bool lacks_rows() const { return row_log_.open(); }
  // How often each of the model's tensors has been updated.
  std::vector<uint64_t>& updates() { return updates_; }
  [[nodiscard]] const std::vector<uint64_t>& updates() const { return updates_; }
  // Replicas update weights by themselves. One has written all but the `absent` ones to this shard.
  void OnWritten(const google::protobuf::RepeatedField<uint32_t>& absent);
  // By micro-batch. Empty unless the share may lead.
  std::vector<Slice>& carried() { return carried_; }
  // The batches that have been applied, in an asynchronous mode.
  BatchSet& batches() { return batches_; }
  // What a micro-batch starts from after the last decision, even if that has yet to be applied.
  [[nodiscard]] Slice CarriedAfter(const pb::Decision& decision, MicroBatch micro_batch) const;

  // Leaves `lookup.floats` floats in `out`.
  void Read(const Lookup& lookup, float* out) const;

  Accumulator& accumulator() { return accumulator_; }
  [[nodiscard]] const Accumulator& accumulator() const { return accumulator_; }
  // Begins the open step afresh, and from now on accumulates only those floats. Needs !busy().
  void AccumulateOnly(const Stripes& chunk);

  // These need a complete accumulator. Call each again until it returns something. Reduce() stores
  // the mean gradient in `mean`, unless that is empty, and leaves out what is `done`.
  const pb::Ready* Reduce(const Slice& mean, bool counts_rows, const PartialSum& done = {});
  std::optional<Applied> Apply(const Update& update);
  // The same in one go, for a shard without tables that a background task has to itself.
  pb::Ready ReduceNow();
  Applied ApplyNow(const Update& update);

  // Runs the optimizers on the last step's gradient, unless an equal call has. Call again until it
  // returns true, which it does not while the shard is at another step. The `amendments` come
  // first. For a tensor of the replicas' own optimizers they are all that there is to do.
  bool Call(const pb::OptimizerCall& call, std::span<const TensorRecord> amendments = {});
  // Whether it has made so many calls of that step, or is at a later one.
  [[nodiscard]] bool HasMade(Step step, uint64_t calls) const {
    return std::pair(step_, calls_) >= std::pair(step, calls);
  }
  [[nodiscard]] uint64_t calls() const { return calls_; }
  // Returns false while a call is under way.
  bool FinishCall();
  // What it has of that step's mean gradient, which it keeps until the next step's first call.
  [[nodiscard]] std::vector<Floats> MeanIn(Step step, Range floats) const;
  // Of the last step.
  void AddMean(Floats mean) { means_[0].push_back(std::move(mean)); }
  OwnStates& own_states() { return own_states_; }

  // The flat arrays are between two steps.
  [[nodiscard]] bool applying() const { return !applying_.empty() || calling_.busy(); }
  // The blocks that Apply() has yet to get through. In a worker it goes in the order of their use.
  [[nodiscard]] RangeSet Unapplied() const;
  [[nodiscard]] bool calling() const { return calling_.busy(); }
  // Memory that it has let go of is still being cleared.
  [[nodiscard]] bool discarding() const { return discarding_.running(); }
  // A background task is using the accumulator.
  [[nodiscard]] bool busy() const { return reducing_.running() || applying(); }

  // Adds the rows of its tables.
  void Describe(pb::Readings& readings) const;

 private:
  void CountUpdates(const pb::Decision& decision);
  void BeginApplying(const Update& update);
  void UpdateArrays(const Update& update, const RangeSet& floats);
  void UpdateRun(Range run, const float* mean, const Update& update);
  void UpdateSegment(const Segment& segment, Range part, const float* mean, const Update& update);
  Applied CloseStep(const Update& update);
  void Amend(const TensorRecord& record, const RangeSet& held);
  void Optimize(uint32_t tensor, Range part, const pb::Hyperparameters& group,
                const kernels::Mean& gradient, kernels::Clip clip);
  // The last step that the rows have had is `after`.
  void UpdateTable(size_t table, const ParameterGroups& groups, kernels::Clip clip, Step after);
  void EndStepOfTable(size_t table, Step step);
  [[nodiscard]] kernels::Clip ClipOf(const pb::Decision& decision) const;
  [[nodiscard]] std::optional<pb::Task> OwnTask(const pb::Decision& decision) const;
  [[nodiscard]] float* At(const Slice& array, uint64_t position) const;

  Environment& env_;
  Meter& meter_;
  pb::Declaration declaration_;
  Layout layout_;
  Share share_;
  uint64_t seed_;
  bool began_with_frozen_;

  Step step_;
  Slice optimizer_buffer_;
  std::vector<Slice> arrays_;
  RangeSet held_;
  RangeSet stale_;
  std::vector<std::unique_ptr<Table>> tables_;
  RowLog row_log_;
  std::vector<uint64_t> updates_;
  std::vector<Slice> carried_;
  BatchSet batches_;

  Accumulator accumulator_;
  std::vector<float*> rows_;
  std::optional<pb::Ready> reduced_;
  double usual_norm_ = 0;  // As in the last decision.
  // Of the step that is being applied.
  std::vector<bool> updated_;  // By tensor.
  RangeSet updating_;          // What was held when that began.

  // For replicas.
  std::array<std::vector<Floats>, 2> means_;  // Of the last step, and of the one before.
  uint64_t calls_ = 0;                        // Of the last step.
  RangeSet outdated_;                         // What the call that is under way leaves stale.
  OwnStates own_states_;

  Background<pb::Ready> reducing_;
  std::vector<std::pair<RangeSet, Background<>>> applying_;  // Each piece, and its update.
  Background<> calling_;
  Background<> discarding_;
};

}  // namespace paceline
