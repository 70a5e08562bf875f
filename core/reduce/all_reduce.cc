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
  for (const HolderSpec& member : map) {
    // Every replica gets the gradient for its own optimizers, whichever tensors it is to step.
    const RangeSet needs = member.held | member.target | holder.shard().layout().own();
    members_.push_back({member.summed, needs & map[rank].summed});
  }
}

void AllReduce::AddReceiver(LinkId link, size_t rank) {
  if (rank < members_.size()) receivers_.try_emplace(link, Receiver{rank});
}

Slice AllReduce::Place(size_t rank, const pb::Mean& mean, size_t bytes) {
  return Awaits(members_[rank], mean, bytes) ? landings_.Lend(bytes) : Slice();
}

void AllReduce::OnMean(size_t rank, const pb::Mean& mean, Slice payload) {
  if (!Awaits(members_[rank], mean, payload.size())) return;
  Mean& kept = members_[rank].means[Step{mean.step()}];
  kept.parts = mean.parts();
  kept.runs[mean.begin()] = std::move(payload);
  if (kept.whole()) OnNewMean(mean);
}

std::optional<Summation::Sum> AllReduce::Advance(Step step) {
  if (!SumOwnChunk(step)) return std::nullopt;
  for (auto& [link, receiver] : receivers_) {
    if (std::exchange(receiver.sent, step) == step) continue;
    SendMean(link, members_[receiver.rank].needs - needless_);
  }
  const auto has_sent = [step](const Member& member) {
    const auto mean = member.means.find(step);
    return mean != member.means.end() && mean->second.whole();
  };
  if (finished_ == step || !std::ranges::all_of(members_, has_sent)) return std::nullopt;
  if (!Finish(step, reduced_)) return std::nullopt;

  finished_ = step;
  Sum sum{reduced_, std::vector<Floats>()};
  for (Member& member : members_) {
    for (auto& [begin, values] : member.means[step].runs) {
      sum.means->push_back({{begin, begin + values.size() / sizeof(float)}, std::move(values)});
    }
    member.means.erase(member.means.begin(), member.means.upper_bound(step));
  }
  return sum;
}

bool AllReduce::Awaits(const Member& member, const pb::Mean& mean, size_t bytes) const {
  const Step step{mean.step()};
  const Step open = Next(std::max(start_, holder_.shard().step()));
  const Range run{mean.begin(), mean.begin() + bytes / sizeof(float)};
  const auto known = member.means.find(step);
  return (step == open || step == Next(open)) && step > finished_ && member.chunk.Contains(run) &&
         run.bytes() == bytes &&
         (known == member.means.end() || !known->second.runs.contains(run.begin));
}

// A member that needs none of it is still told that it has been made.
void AllReduce::SendMean(LinkId link, const RangeSet& floats) {
  const uint64_t first = holder_.shard().accumulator().range().begin;
  const std::vector<Range> runs = floats.empty() ? std::vector{Range{first, first}} : floats.runs();
  pb::Message message = fence_.Stamp();
  pb::Mean& mean = *message.mutable_mean() = own_;
  mean.set_parts(runs.size());
  for (const Range run : runs) {
    mean.set_begin(run.begin);
    const Slice& values = own_means_[own_.step() % 2];
    env_.Send(link, message,
              run.empty() ? Slice() : values.Floats({run.begin - first, run.end - first}));
  }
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
  if (shard.layout().has_frozen()) {
    needless_ = shard.layout().Select([&](const Segment& segment) {
      return segment.starts_frozen && (segment.kind == Segment::Kind::kFrozen ||
                                       !shard.accumulator().HasGradient(segment.tensor));
    });
  }
  reduced_ = *reduced;
  landings_.Trim();
  return true;
}

}  // namespace paceline
