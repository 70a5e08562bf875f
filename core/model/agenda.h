// A job's steps, as far as they are known.
//
// A declaration with `steps` is one loop, and that is the whole job. Without, the trainers' program
// decides as it goes: each of its loops, each call that runs only once, and its end is a stage. The
// first trainer to reach a stage proposes it, the coordinator records it, and every other trainer,
// now or after a restart, must reach the same one.
//
// Replicas may leave a loop early, or make several passes in a step of theirs. So their loop is
// *open* until they propose to close it, and they choose its samples themselves.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/model/sample_order.h"
#include "core/spec/limits.h"
#include "proto/model.pb.h"

namespace paceline {

namespace pb {
class JobSpec;
class Plan;
}  // namespace pb

using Stages = google::protobuf::RepeatedPtrField<pb::Stage>;

// Every plan carries all stages.
inline constexpr int kMaxStages = 10'000;
inline constexpr size_t kMaxOnceBytes = 1 << 20;
inline constexpr size_t kMaxRecordedBytes = 16 << 20;

class Agenda {
 public:
  // All must be valid, and the spec resolved.
  Agenda(const pb::Declaration& declaration, const pb::JobSpec& spec, const Stages& stages = {});
  explicit Agenda(const pb::Plan& plan);

  // These take a step from 1 to the last. In `diloco` that is a round of several local steps, and
  // otherwise its own only one.
  [[nodiscard]] Range LocalSteps(Step step) const;
  [[nodiscard]] uint64_t BatchSize(Step step) const;
  [[nodiscard]] uint32_t MicroBatches(Step step) const;

  // These take a local step. A short batch has no samples for the last micro-batches.
  [[nodiscard]] std::vector<uint64_t> Samples(Step step, MicroBatch micro_batch) const;
  // Step 0's is for the initial weights.
  [[nodiscard]] uint64_t Seed(Step step, MicroBatch micro_batch) const {
    return TaskSeed(seed_, step, micro_batch);
  }

 private:
  struct Entry {
    uint64_t step = 0;  // The job's steps before it.
    Loop loop;          // In local steps, as is its length.
    uint64_t length = 0;
  };

  [[nodiscard]] SampleOrder OrderAt(uint64_t local_step) const;

  uint64_t seed_;
  uint32_t micro_batches_;
  uint64_t round_length_;
  bool replicated_;
  std::vector<Entry> loops_;
};

inline bool IsStaged(const pb::Declaration& declaration) { return declaration.steps() == 0; }
inline Step EndOf(const pb::Stage& stage) {
  return Step{stage.open() ? kMaxSteps : stage.step() + stage.steps()};
}
inline bool IsStream(const pb::Stage& stage) { return stage.sampled() && stage.data_size() == 0; }
inline bool IsClosed(const pb::Stage& stage) { return stage.has_open() && !stage.open(); }
// The steps that must have been committed for a trainer to propose it.
inline Step Reached(const pb::Stage& stage) {
  return IsClosed(stage) ? EndOf(stage) : Step{stage.step()};
}
// A closed loop, as it was while it was open.
pb::Stage Reopened(pb::Stage loop);
// Of a declaration or a stage, as its trainer counts steps.
uint64_t LocalLength(const auto& loop) {
  return loop.local_steps() > 0 ? loop.local_steps() : loop.steps();
}

// Each takes a plan or a manifest. The first is the last step that is known so far.
Step LastStep(const auto& record) {
  if (record.stages().empty()) return Step{record.declaration().steps()};
  return EndOf(*record.stages().rbegin());
}
// The same with an open loop at its estimated length, and no less than the steps that are `done`.
Step ExpectedLastStep(const auto& record, Step done) {
  if (record.stages().empty() || !record.stages().rbegin()->open()) return LastStep(record);
  const pb::Stage& loop = *record.stages().rbegin();
  return std::max(done, Step{loop.step() + loop.steps()});
}
// Whether the end of the present loop will show only when it comes.
bool HasUnknownLength(const auto& record) {
  if (record.stages().empty()) return false;
  const pb::Stage& last = *record.stages().rbegin();
  return last.open() && last.counts_epochs();
}
// The last step as trainers count steps, which differs in `diloco`.
uint64_t LastLocalStep(const auto& record) {
  uint64_t steps = LocalLength(record.declaration());
  for (const pb::Stage& stage : record.stages()) steps += LocalLength(stage);
  return steps;
}
bool HasEnded(const auto& record) {
  return !record.stages().empty() && record.stages().rbegin()->kind() == pb::Stage::KIND_END;
}
bool IsFinalStep(const auto& record, Step step) {
  return (HasEnded(record) || !IsStaged(record.declaration())) && step == LastStep(record);
}

// `step` is where the stage before it ended.
absl::Status Validate(const pb::Stage& stage, Step step);
absl::Status Validate(const Stages& stages);

// "a loop of 50 steps over 1000 samples in batches of 32, ...". Equal for stages that agree.
std::string Describe(const pb::Stage& stage);

}  // namespace paceline
