#include "core/reduce/device_all_reduce.h"

#include <algorithm>
#include <utility>

#include "core/base/exact_sum.h"

namespace paceline {

DeviceAllReduce::DeviceAllReduce(Environment& env, Fence fence, const pb::Plan& plan,
                                 const ChunkMap& map, uint32_t rank, Holder& holder)
    : AllReduce(env, fence, plan, map, rank, holder),
      timeouts_(plan.spec()),
      first_rank_(rank * plan.spec().workers().trainers()),
      needs_address_(rank == 0),
      ranks_(plan.spec().workers().trainers()) {
  common_.set_group(plan.group().number());
  common_.set_ranks(map.size() * ranks_.size());
  common_.set_unordered(plan.spec().gpu().reduction() == pb::GpuSpec::REDUCTION_NCCL);
  common_.set_timeout_seconds(plan.spec().gpu().timeout_seconds());
  for (const HolderSpec& member : map) member_ranks_.emplace(member.index, member_ranks_.size());
}

std::optional<pb::Task> DeviceAllReduce::TakeTask(uint32_t local_rank) {
  pb::Task task;
  if (local_rank == 0 && std::exchange(needs_address_, false)) {
    task.set_kind(pb::Task::KIND_MEET);
    *task.mutable_reduction() = common_;
    return task;
  }
  if (!began_ || ranks_[local_rank].heard) return std::nullopt;
  ranks_[local_rank].heard = env_.Now();
  task.set_kind(pb::Task::KIND_REDUCE);
  task.set_step(step_);
  *task.mutable_reduction() = reductions_.at(step_);
  task.mutable_reduction()->set_rank(first_rank_ + local_rank);
  return task;
}

void DeviceAllReduce::OnTaskDone(uint32_t local_rank, const pb::Task& task,
                                 const pb::Outcome& outcome) {
  if (task.reduction().group() != common_.group()) return;
  if (!outcome.trouble().empty()) {
    trouble_ = outcome.trouble();
  } else if (task.kind() == pb::Task::KIND_MEET) {
    common_.set_address(outcome.data());
  } else if (task.step() == step_) {
    ranks_[local_rank].outcome = outcome;
  }
}

void DeviceAllReduce::OnAlive(uint32_t local_rank) {
  if (ranks_[local_rank].heard) ranks_[local_rank].heard = env_.Now();
}

bool DeviceAllReduce::IsLagging(Duration pace) const {
  const auto is_overdue = [&](std::optional<Time> since) {
    return since && env_.Now() > *since + TimeToCatchUp(pace, timeouts_);
  };
  if (common_.address().empty() && is_overdue(address_wanted_)) return true;
  return std::ranges::any_of(ranks_, [&](const Rank& rank) {
    if (rank.outcome) return false;
    return rank.heard ? env_.Now() > *rank.heard + timeouts_.driver_call : is_overdue(began_);
  });
}

void DeviceAllReduce::ExcuseTrainers() {
  if (began_) began_ = env_.Now();
  if (address_wanted_) address_wanted_ = env_.Now();
}

// A member's mean also says that all its trainers have the weights that the step starts from.
bool DeviceAllReduce::MaySum(pb::Mean& own) {
  if (!holder_.optimizer().complete()) return false;
  if (first_rank_ != 0) return true;
  if (common_.address().empty()) {
    if (!address_wanted_) address_wanted_ = env_.Now();
    return false;
  }

  pb::Reduction& reduction = *own.mutable_reduction() = common_;
  const Accumulator& accumulator = holder_.shard().accumulator();
  for (const MicroBatch micro_batch : accumulator.Held()) {
    const pb::MicroBatchResult& result = *accumulator.result(micro_batch);
    const uint32_t trainer = result.contribution().trainer();
    const auto member = member_ranks_.find(trainer / ranks_.size());
    if (member == member_ranks_.end()) return false;
    pb::Reduction::Share& share = *reduction.add_shares();
    share.set_rank(member->second * ranks_.size() + trainer % ranks_.size());
    share.set_weight(static_cast<float>(result.outcome().weight()));
    *share.mutable_absent() = result.outcome().absent();
    share.set_retracted(result.outcome().retract());
  }
  return true;
}

void DeviceAllReduce::OnNewMean(const pb::Mean& mean) {
  if (!mean.has_reduction() || mean.step() < step_) return;
  reductions_.try_emplace(Step{mean.step()}, mean.reduction());
  MaybeBegin();
}

// The reduction begins only with every mean in. Until then, a newcomer may need this member's
// trainers for its copy of the state.
bool DeviceAllReduce::Finish(Step step, pb::Ready& ready) {
  if (std::exchange(step_, step) != step) {
    reductions_.erase(reductions_.begin(), reductions_.lower_bound(step));
    began_.reset();
    std::ranges::fill(ranks_, Rank());
    MaybeBegin();
  }
  const auto is_done = [](const Rank& rank) { return rank.outcome.has_value(); };
  if (!holder_.optimizer().complete() || !std::ranges::all_of(ranks_, is_done)) return false;

  ExactSum squares;
  squares.Add({ready.squares().data(), static_cast<size_t>(ready.squares_size())});
  for (const Rank& rank : ranks_) {
    squares.Add(
        {rank.outcome->squares().data(), static_cast<size_t>(rank.outcome->squares_size())});
    if (rank.outcome->nonfinite()) ready.set_finite(false);
  }
  ready.mutable_squares()->Assign(squares.digits().begin(), squares.digits().end());
  return true;
}

void DeviceAllReduce::MaybeBegin() {
  if (!began_ && reductions_.contains(step_)) began_ = env_.Now();
}

}  // namespace paceline
