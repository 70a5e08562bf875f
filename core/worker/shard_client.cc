#include "core/worker/shard_client.h"

#include <algorithm>
#include <utility>

#include "core/model/agenda.h"
#include "core/model/mode.h"
#include "core/model/placement.h"

namespace paceline {
namespace {

std::optional<Step> NextLoopEnd(const pb::Plan& plan, Step after) {
  const auto stage = std::ranges::upper_bound(plan.stages(), after, {}, EndOf);
  if (stage != plan.stages().end()) return EndOf(*stage);
  return LastStep(plan) > after ? std::optional(LastStep(plan)) : std::nullopt;
}

}  // namespace

ShardClient::ShardClient(Environment& env, Fence fence, const pb::Plan& plan)
    : env_(env), fence_(fence), runs_free_(RunsFree(plan.spec())), weights_(plan.servers_size()) {
  const std::vector<Range> ranges =
      ServerRanges(Layout(plan.declaration()), plan.spec(), plan.servers_size());
  for (const pb::Plan::Server& server : plan.servers()) {
    const uint32_t i = shards_.size();
    shards_.emplace_back(env, server.endpoints(), plan.spec().transport()).route = {
        .dense = ranges[i], .rows = i, .carried = i == 0};
  }
}

std::optional<size_t> ShardClient::Find(LinkId link) const {
  const auto shard =
      std::ranges::find_if(shards_, [&](const Shard& each) { return each.dialer.Owns(link); });
  return shard == shards_.end() ? std::nullopt : std::optional<size_t>(shard - shards_.begin());
}

Slice ShardClient::Place(size_t server, const pb::Weights& weights, size_t bytes) {
  // The old weights are about to be overwritten, and nothing computed from them can count.
  Shard& shard = shards_[server];
  if (!Accept(shard, Step{weights.step()}, bytes)) return {};
  if (shard.landing.empty()) shard.landing = env_.Allocate(bytes, Sharing::kShared);
  return shard.landing;
}

void ShardClient::OnWeights(size_t server, const pb::Weights& weights, Slice payload) {
  Shard& shard = shards_[server];
  if (!Accept(shard, Step{weights.step()}, payload.size())) return;
  shard.dialer.OnAnswer();
  shard.step = Step{weights.step()};
  shard.pulling = false;
  weights_[server] = std::move(payload);
}

void ShardClient::OnClosed(size_t server) {
  Shard& shard = shards_[server];
  shard.dialer.OnClosed();
  shard.step.reset();
  shard.pulling = false;
}

Time ShardClient::Advance(const pb::Plan& plan, Outbox& outbox) {
  Time next = kNever;
  for (Shard& shard : shards_) {
    shard.dialer.MaybeDial();
    next = std::min(next, shard.dialer.next_dial());
    const std::optional<Step> wanted = !shard.step  ? Step{}
                                       : runs_free_ ? NextLoopEnd(plan, *shard.step)
                                                    : Next(*shard.step);
    if (wanted && shard.dialer.open() && !std::exchange(shard.pulling, true)) {
      pb::Message message = fence_.Stamp();
      message.mutable_pull()->set_step(*wanted);
      shard.dialer.Send(message);
    }
    outbox.Deliver(shard.dialer, fence_, shard.route);
  }
  return next;
}

std::optional<Step> ShardClient::step() const {
  if (runs_free_) return std::ranges::min_element(shards_, {}, &Shard::step)->step;
  const bool whole =
      std::ranges::all_of(shards_, [&](const Shard& shard) { return shard.step == newest_; });
  return whole ? std::optional(newest_) : std::nullopt;
}

std::optional<size_t> ShardClient::Unreached() const {
  const auto shard = std::ranges::find_if(shards_, [](const Shard& each) { return !each.step; });
  return shard == shards_.end() ? std::nullopt : std::optional<size_t>(shard - shards_.begin());
}

bool ShardClient::CopiesGradients() const {
  return std::ranges::any_of(
      shards_, [&](const Shard& shard) { return !env_.SharesMemory(shard.dialer.link()); });
}

bool ShardClient::Accept(const Shard& shard, Step step, size_t bytes) {
  if (step <= shard.step || bytes != shard.route.dense.bytes()) return false;
  newest_ = std::max(newest_, step);
  return true;
}

}  // namespace paceline
