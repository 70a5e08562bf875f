#include "core/reduce/all_reduce.h"

#include <algorithm>
#include <utility>

namespace paceline {

AllReduce::AllReduce(Environment& env, Fence fence, const pb::Plan& plan, const ChunkMap& map,
                     uint32_t rank, Holder& holder)
    : env_(env),
      holder_(holder),
      fence_(fence),
      rank_(rank),
      chunk_(map[rank].summed),
      counts_rows_(map[rank].counts_rows),
      sharing_(chunk_.SharingOr(SharingFor(plan.spec()))),
      means_(env, fence, map, rank, holder.shard(), Step{holder.decision().step()}),
      early_(env, plan.spec(), holder.shard()) {
  const std::optional<GridPlace>& place = map[rank].place;
  for (const HolderSpec& member : map) {
    if (!place) {
      // Every replica gets the gradient for its own optimizers, whichever tensors it is to step.
      const RangeSet needs = member.held | member.target | holder.shard().layout().own();
      needs_[member.rank] = needs & chunk_.floats;
      continue;
    }
    if (map[rank].sums() && member.place->Relays(*place)) needs_[member.rank] = chunk_.floats;
    if (member.place->row == place->row && member.rank != rank) row_.push_back(member.rank);
  }
}

void AllReduce::AddReceiver(LinkId link, uint32_t rank) {
  if (needs_.contains(rank)) receivers_.try_emplace(link, Receiver{&needs_[rank]});
  if (std::ranges::binary_search(row_, rank)) means_.AddFollower(link);
}

void AllReduce::OnClosed(LinkId link) {
  receivers_.erase(link);
  means_.OnClosed(link);
}

void AllReduce::OnMean(const pb::Mean& mean, Slice payload) {
  if (means_.OnMean(mean, std::move(payload))) OnNewMean(mean);
}

void AllReduce::SumAhead(Step step, std::span<const Draft> drafts) {
  const RangeSet summed = early_.Advance(drafts, OwnMean(step));
  for (const Range run : summed - early_floats_) early_runs_.push_back(run);
  early_floats_ = summed;
  SendOwnMean(step);
}

std::optional<Summation::Sum> AllReduce::Advance(Step step) {
  if (!SumOwnChunk(step)) return std::nullopt;
  SendOwnMean(step);
  if (!means_.HasAll(step) || !Finish(step, reduced_)) return std::nullopt;
  return Sum{reduced_, means_.Take(step)};
}

const Slice& AllReduce::OwnMean(Step step) {
  if (std::exchange(step_, step) != step) {
    early_runs_.clear();
    early_floats_ = {};
  }
  Slice& mean = own_means_[step % 2];
  if (mean.empty() && !chunk_.span.empty()) mean = env_.Allocate(chunk_.span.bytes(), sharing_);
  return mean;
}

bool AllReduce::SumOwnChunk(Step step) {
  if (own_.step() == step) return true;
  const PartialSum* done = early_.Settle();
  if (done == nullptr || !MaySum(own_)) return false;
  Shard& shard = holder_.shard();
  const pb::Ready* reduced = shard.Reduce(OwnMean(step), counts_rows_, *done);
  if (reduced == nullptr) return false;
  own_.set_step(step);
  own_.set_rank(rank_);
  own_.set_kind(done->floats.empty() ? pb::Mean::KIND_WHOLE : pb::Mean::KIND_REST);
  if (done->floats.empty()) {
    early_runs_.clear();
    early_floats_ = {};
  }
  if (shard.layout().has_frozen()) {
    needless_ = shard.layout().Select([&](const Segment& segment) {
      return segment.starts_frozen && (segment.kind == Segment::Kind::kFrozen ||
                                       !shard.accumulator().HasGradient(segment.tensor));
    });
  }
  reduced_ = *reduced;
  return true;
}

void AllReduce::SendOwnMean(Step step) {
  for (auto& [link, receiver] : receivers_) {
    if (receiver.step != step) receiver = {receiver.needs, step};
    for (; receiver.early_runs < early_runs_.size(); ++receiver.early_runs) {
      pb::Mean mean;
      mean.set_step(step);
      mean.set_rank(rank_);
      mean.set_kind(pb::Mean::KIND_EARLY);
      for (const Range run : *receiver.needs& early_runs_[receiver.early_runs]) {
        Send(link, mean, run);
        ++receiver.parts;
      }
    }
    if (own_.step() != step || std::exchange(receiver.has_all, true)) continue;

    // A member that needs no more of it is still told that it has been made.
    std::vector<Range> runs = (*receiver.needs - needless_ - early_floats_).runs();
    if (runs.empty()) runs.push_back({chunk_.span.end, chunk_.span.end});
    own_.set_parts(runs.size() + (own_.kind() == pb::Mean::KIND_REST ? receiver.parts : 0));
    for (const Range run : runs) Send(link, own_, run);
  }
}

void AllReduce::Send(LinkId link, const pb::Mean& mean, Range run) {
  pb::Message message = fence_.Stamp();
  *message.mutable_mean() = mean;
  message.mutable_mean()->set_begin(run.begin);
  env_.Send(link, message, chunk_.In(own_means_[mean.step() % 2], run));
}

}  // namespace paceline
