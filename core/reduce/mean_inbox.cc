#include "core/reduce/mean_inbox.h"

#include <algorithm>

namespace paceline {

MeanInbox::MeanInbox(Environment& env, Fence fence, const ChunkMap& map, uint32_t rank,
                     const Shard& shard, Step start)
    : env_(env), fence_(fence), shard_(shard), taken_(start), landings_(env, Sharing::kPrivate) {
  const std::optional<GridPlace>& place = map[rank].place;
  for (const HolderSpec& member : map) {
    if (!member.sums()) continue;
    sources_[member.rank] = {member.summed.span, place && place->Relays(*member.place)};
  }
}

Slice MeanInbox::Place(const pb::Mean& mean, size_t bytes) {
  if (Awaiting(mean, bytes) == nullptr) return {};
  Slice& landing = steps_[Step{mean.step()}].landing;
  if (landing.empty()) landing = landings_.Lend(shard_.range().bytes());
  return landing.Sub((mean.begin() - shard_.range().begin) * sizeof(float), bytes);
}

bool MeanInbox::OnMean(const pb::Mean& mean, Slice payload) {
  Mean* kept = Awaiting(mean, payload.size());
  if (kept == nullptr) return false;
  const Step step{mean.step()};
  if (sources_.at(mean.rank()).is_relayed && step >= relayed_step_) {
    if (std::exchange(relayed_step_, step) != step) {
      relayed_.clear();
      for (auto& [link, sent] : followers_) sent = 0;
    }
    *relayed_.emplace_back(fence_.Stamp(), payload).first.mutable_mean() = mean;
  }
  kept->parts = std::max(kept->parts, mean.parts());
  kept->runs[mean.begin()] = std::move(payload);
  if (kept->whole()) ++steps_[step].whole;
  return kept->whole();
}

bool MeanInbox::HasAll(Step step) const {
  const auto arrivals = steps_.find(step);
  return arrivals != steps_.end() && arrivals->second.whole == sources_.size();
}

std::vector<Floats> MeanInbox::Take(Step step) {
  std::vector<Floats> floats;
  for (auto& [rank, mean] : steps_[step].means) {
    for (auto& [begin, values] : mean.runs) {
      floats.push_back({{begin, begin + values.size() / sizeof(float)}, std::move(values)});
    }
  }
  taken_ = step;
  steps_.erase(steps_.begin(), steps_.upper_bound(step));
  landings_.Trim();
  return floats;
}

// A step is applied only when every member has all its means.
void MeanInbox::Forward() {
  if (shard_.step() >= relayed_step_) relayed_.clear();
  for (auto& [link, sent] : followers_) {
    for (; sent < relayed_.size(); ++sent) {
      env_.Send(link, relayed_[sent].first, relayed_[sent].second);
    }
  }
}

// A mean that is made again lands where its early parts did, so those are dropped first.
MeanInbox::Mean* MeanInbox::Awaiting(const pb::Mean& part, size_t bytes) {
  const Step step{part.step()};
  const Range run{part.begin(), part.begin() + bytes / sizeof(float)};
  const auto source = sources_.find(part.rank());
  if (step <= taken_ || step > taken_ + 2 || source == sources_.end() ||
      !source->second.chunk.Contains(run) || run.bytes() != bytes) {
    return nullptr;
  }
  Mean& mean = steps_[step].means[part.rank()];
  if (part.kind() == pb::Mean::KIND_WHOLE && !std::exchange(mean.is_made_again, true)) {
    mean.runs.clear();
  }
  const bool is_void = mean.is_made_again && part.kind() != pb::Mean::KIND_WHOLE;
  return is_void || mean.whole() || mean.runs.contains(run.begin) ? nullptr : &mean;
}

}  // namespace paceline
