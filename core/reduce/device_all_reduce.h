// An all-reduce whose gradients stay on the trainers' devices.
//
// A push then says only who has a gradient. Once the first member has a push for every micro-batch,
// it decides whose copy of each counts, and sends that with its mean. Every trainer is then told to
// reduce, and a member has the sum once its own trainers do. Buffers still go the way of the base
// class. So the rules for commits and for changing a group are the same as without devices. So is
// the remedy for any trouble here: the next group, with a new communicator, takes the step again.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/reduce/all_reduce.h"

namespace paceline {

class DeviceAllReduce final : public AllReduce {
 public:
  DeviceAllReduce(Environment& env, Fence fence, const pb::Plan& plan, const ChunkMap& map,
                  uint32_t rank, Holder& holder);

  // For an idle trainer, which must then do the task.
  std::optional<pb::Task> TakeTask(uint32_t local_rank);
  void OnTaskDone(uint32_t local_rank, const pb::Task& task, const pb::Outcome& outcome);
  void OnAlive(uint32_t local_rank);

  // Whether it is one of this member's trainers that the reduction has long been waiting for.
  [[nodiscard]] bool IsLagging(Duration pace) const;
  // The time so far was the worker's own, and does not count against its trainers.
  void ExcuseTrainers();
  // Why this group cannot go on, or empty.
  [[nodiscard]] const std::string& trouble() const { return trouble_; }

 private:
  // One trainer's part in the open step's reduction.
  struct Rank {
    std::optional<Time> heard;  // Since it was given the task.
    std::optional<pb::Outcome> outcome;
  };

  bool MaySum(pb::Mean& own) override;
  void OnNewMean(const pb::Mean& mean) override;
  bool Finish(Step step, pb::Ready& ready) override;
  void MaybeBegin();

  Timeouts timeouts_;
  pb::Reduction common_;
  uint32_t first_rank_;                        // Of this member's trainers, among the group's.
  std::map<uint32_t, uint32_t> member_ranks_;  // By worker.
  bool needs_address_;
  std::optional<Time> address_wanted_;  // Since when the first step has lacked only that.
  std::map<Step, pb::Reduction> reductions_;
  std::string trouble_;

  Step step_{};
  std::optional<Time> began_;
  std::vector<Rank> ranks_;  // By local rank.
};

}  // namespace paceline
