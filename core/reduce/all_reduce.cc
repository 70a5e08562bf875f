#include "core/reduce/all_reduce.h"

#include <algorithm>
#include <utility>

namespace paceline {

AllReduce::AllReduce(Environment& env, Fence fence, const pb::Plan& plan, const ChunkMap& map,
                     uint32_t rank, Holder& holder)
    : env_(env),
      holder_(holder),
      fence_(fence),
      start_(Step{holder.decision().step()}),
      counts_rows_(map[rank].counts_rows),
      sharing_(SharingFor(plan.spec())),
      landings_(env, Sharing::kPrivate) {
  for (const HolderSpec& member : map) members_.push_back({member.summed});
}

Slice AllReduce::Place(size_t rank, const pb::Mean& mean, size_t bytes) {
  return Awaits(members_[rank], Step{mean.step()}, bytes) ? landings_.Lend(bytes) : Slice();
}

void AllReduce::OnMean(size_t rank, const pb::Mean& mean, Slice payload) {
  if (!Awaits(members_[rank], Step{mean.step()}, payload.size())) return;
  members_[rank].means[Step{mean.step()}] = std::move(payload);
  OnNewMean(mean);
}

std::optional<Summation::Sum> AllReduce::Advance(Step step) {
  if (!SumOwnChunk(step)) return std::nullopt;
  for (auto& [link, sent] : receivers_) {
    if (std::exchange(sent, step) == step) continue;
    pb::Message message = fence_.Stamp();
    *message.mutable_mean() = own_;
    env_.Send(link, message, own_means_[step % 2]);
  }

  const auto has_sent = [step](const Member& member) { return member.means.contains(step); };
  if (finished_ == step || !std::ranges::all_of(members_, has_sent)) return std::nullopt;
  if (!Finish(step, reduced_)) return std::nullopt;
  finished_ = step;
  Sum sum{reduced_};
  for (Member& member : members_) {
    sum.means.push_back(std::move(member.means[step]));
    member.means.erase(member.means.begin(), member.means.upper_bound(step));
  }
  return sum;
}

bool AllReduce::Awaits(const Member& member, Step step, size_t bytes) const {
  const Step open = Next(std::max(start_, holder_.shard().step()));
  return (step == open || step == Next(open)) && !member.means.contains(step) &&
         bytes == member.chunk.bytes();
}

bool AllReduce::SumOwnChunk(Step step) {
  if (own_.step() == step) return true;
  if (!MaySum(own_)) return false;
  Shard& shard = holder_.shard();
  Slice& mean = own_means_[step % 2];
  if (mean.empty()) mean = env_.Allocate(shard.accumulator().range().bytes(), sharing_);
  const pb::Ready* reduced = shard.Reduce(mean, counts_rows_);
  if (reduced == nullptr) return false;
  own_.set_step(step);
  reduced_ = *reduced;
  landings_.Trim();
  return true;
}

}  // namespace paceline
