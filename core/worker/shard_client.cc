#include "core/worker/shard_client.h"

#include <algorithm>
#include <utility>

#include "core/model/layout.h"

namespace paceline {

ShardClient::ShardClient(Environment& env, Fence fence, const pb::Plan& plan)
    : env_(env), fence_(fence), weights_(plan.servers_size()) {
  const std::vector<Range> ranges = Layout(plan.declaration()).Shards(plan.servers_size());
  for (const pb::Plan::Server& server : plan.servers()) {
    shards_.emplace_back(env, server.endpoints(), plan.spec().transport(), ranges[shards_.size()]);
  }
}

Slice ShardClient::Place(LinkId link, const pb::Weights& weights, size_t bytes) {
  const std::optional<size_t> index = Expecting(link, Step{weights.step()}, bytes);
  if (!index) return {};
  // The old weights are about to be overwritten, and nothing computed from them can count.
  Learn(Step{weights.step()});
  Slice& landing = shards_[*index].landing;
  if (landing.empty()) landing = env_.Allocate(bytes, Sharing::kShared);
  return landing;
}

void ShardClient::OnWeights(LinkId link, const pb::Weights& weights, Slice payload) {
  const Step step{weights.step()};
  const std::optional<size_t> index = Expecting(link, step, payload.size());
  if (!index) return;
  Learn(step);
  Shard& shard = shards_[*index];
  shard.dialer.OnAnswer();
  shard.step = step;
  shard.pulling = false;
  weights_[*index] = std::move(payload);
}

bool ShardClient::OnClosed(LinkId link) {
  const auto shard =
      std::ranges::find_if(shards_, [&](const Shard& each) { return each.dialer.Owns(link); });
  if (shard == shards_.end()) return false;
  shard->dialer.OnClosed();
  shard->step.reset();
  shard->pulling = false;
  shard->pushed = 0;
  return true;
}

void ShardClient::Push(pb::Push push, Slice gradient) {
  if (push.step() > newest_) gradients_.push_back({std::move(push), std::move(gradient)});
}

bool ShardClient::HasPushed(Step step, MicroBatch micro_batch) const {
  return std::ranges::any_of(gradients_, [&](const Gradient& gradient) {
    return gradient.push.step() == step &&
           gradient.push.contribution().micro_batch() == micro_batch;
  });
}

Time ShardClient::Advance() {
  Time next = kNever;
  for (Shard& shard : shards_) {
    shard.dialer.MaybeDial();
    next = std::min(next, shard.dialer.next_dial());
    if (!shard.dialer.open()) continue;
    if (!std::exchange(shard.pulling, true)) {
      pb::Message message = fence_.Stamp();
      message.mutable_pull()->set_step(shard.step ? Next(*shard.step) : Step{});
      shard.dialer.Send(message);
    }
    for (; shard.pushed < gradients_.size(); ++shard.pushed) {
      pb::Message message = fence_.Stamp();
      *message.mutable_push() = gradients_[shard.pushed].push;
      if (&shard != &shards_.front()) message.mutable_push()->mutable_outcome()->clear_data();
      shard.dialer.Send(message, gradients_[shard.pushed].memory.Floats(shard.range));
    }
  }
  return next;
}

std::optional<Step> ShardClient::step() const {
  const bool whole =
      std::ranges::all_of(shards_, [&](const Shard& shard) { return shard.step == newest_; });
  return whole ? std::optional(newest_) : std::nullopt;
}

std::optional<size_t> ShardClient::Unreached() const {
  const auto shard = std::ranges::find_if(shards_, [](const Shard& each) { return !each.step; });
  return shard == shards_.end() ? std::nullopt : std::optional<size_t>(shard - shards_.begin());
}

std::optional<size_t> ShardClient::Expecting(LinkId link, Step step, size_t bytes) const {
  for (size_t i = 0; i < shards_.size(); ++i) {
    const Shard& shard = shards_[i];
    if (shard.dialer.Owns(link) && step > shard.step && bytes == shard.range.bytes()) return i;
  }
  return std::nullopt;
}

void ShardClient::Learn(Step step) {
  if (step <= newest_) return;
  newest_ = step;
  gradients_.clear();
  for (Shard& shard : shards_) shard.pushed = 0;
}

}  // namespace paceline
