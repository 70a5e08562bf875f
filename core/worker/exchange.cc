#include "core/worker/exchange.h"

#include <algorithm>
#include <iterator>

namespace paceline {

Exchange::Exchange(Environment& env, CoordinatorLink& coordinator, FirstWeights& first_weights)
    : replicated_(coordinator.plan()->declaration().replicated()),
      outbox_(env, *coordinator.plan()),
      aggregator_(env, *coordinator.plan(), outbox_) {
  const pb::Plan& plan = *coordinator.plan();
  if (!plan.servers().empty()) {
    servers_ = std::make_unique<ServerClient>(env, coordinator.fence(), plan, aggregator_);
    clients_.push_back(servers_.get());
  }
  if (HasGroup(plan.spec(), plan.declaration())) {
    member_ =
        std::make_unique<GroupMember>(env, coordinator, aggregator_, first_weights, servers_.get());
    clients_.push_back(member_.get());
  }
}

// The servers come first, since a member needs its link to their leader.
Holders::Weights Exchange::FollowPlan(const pb::Plan& plan) {
  Holders::Weights weights = Holders::Weights::kSame;
  for (Holders* holders : clients_) weights = std::max(weights, holders->FollowPlan(plan));
  return weights;
}

Holders* Exchange::Receiver(LinkId link, const pb::Message& message) const {
  const auto found = std::ranges::find_if(
      clients_, [&](const Holders* holders) { return holders->Admits(link, message); });
  return found == clients_.end() ? nullptr : *found;
}

bool Exchange::OnClosed(LinkId link) {
  return std::ranges::any_of(clients_, [&](Holders* holders) { return holders->OnClosed(link); });
}

Time Exchange::Advance(const pb::Plan& plan) {
  Time next = kNever;
  for (Holders* holders : clients_) next = std::min(next, holders->Advance(plan, outbox_));
  return next;
}

std::optional<Step> Exchange::step() const {
  const std::optional<Step> step = clients_.front()->step();
  if (replicated_) return step ? member_->step() : std::nullopt;
  return clients_.size() == 1 || step == clients_.back()->step() ? step : std::nullopt;
}

std::optional<RangeSet> Exchange::Pending() const {
  if (replicated_) return std::nullopt;
  RangeSet blocks;
  for (const Holders* holders : clients_) {
    if (holders->newest() != newest()) return std::nullopt;
    if (holders->step()) continue;
    const std::optional<RangeSet> pending = holders->Pending();
    if (!pending) return std::nullopt;
    for (const Range run : *pending) {
      blocks.Add({run.begin / kBlockFloats * kBlockFloats,
                  (run.end + kBlockFloats - 1) / kBlockFloats * kBlockFloats});
    }
  }
  return blocks;
}

Step Exchange::newest() const {
  return std::max(clients_.front()->newest(), clients_.back()->newest());
}

std::vector<Slice> Exchange::weights() const {
  std::vector<Slice> chunks;
  for (const Holders* holders : clients_) {
    std::ranges::copy(holders->weights(), std::back_inserter(chunks));
  }
  return chunks;
}

bool Exchange::CopiesGradients() const {
  return std::ranges::any_of(clients_, &Holders::CopiesGradients);
}

std::string Exchange::Awaited() const {
  for (const Holders* holders : clients_) {
    if (std::string awaited = holders->Awaited(); !awaited.empty()) return awaited;
  }
  return "";
}

}  // namespace paceline
