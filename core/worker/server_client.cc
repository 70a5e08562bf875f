#include "core/worker/server_client.h"

#include <algorithm>
#include <utility>

#include "core/model/agenda.h"
#include "core/model/mode.h"

namespace paceline {
namespace {

std::optional<Step> NextLoopEnd(const pb::Plan& plan, Step after) {
  const auto stage = std::ranges::upper_bound(plan.stages(), after, {}, EndOf);
  if (stage != plan.stages().end()) return EndOf(*stage);
  return LastStep(plan) > after ? std::optional(LastStep(plan)) : std::nullopt;
}

bool IsForOneTrainer(const pb::Message& message) {
  return message.has_found() || message.weights().number() > 0;
}

}  // namespace

ServerClient::ServerClient(Environment& env, Fence fence, const pb::Plan& plan,
                           Aggregator& gradients)
    : env_(env),
      fence_(fence),
      gradients_(gradients),
      asynchronous_(IsAsynchronous(plan.spec())),
      replicated_(plan.declaration().replicated()),
      reads_(env, plan),
      landings_(plan.servers_size()),
      weights_(plan.servers_size()) {
  if (!HasServerCopies(plan)) Connect(plan);
}

// A server that is gone may have applied a step that the others take again, and torn the weights or
// rows under a trainer. So no gradient of an earlier group counts.
Holders::Weights ServerClient::FollowPlan(const pb::Plan& plan) {
  const pb::WorkerGroup& group = plan.group();
  if (!HasServerCopies(plan) || !plan.open()) return Weights::kSame;
  if (group.number() > fence_.group) {
    if (!pulls_.empty() && std::ranges::all_of(pulls_, &Pull::has_answered)) call_.reset();
    fence_.group = group.number();
    links_.reset();
    pulls_.clear();
  }
  if (links_ || group.number() < fence_.group || !group.open()) return Weights::kSame;
  Connect(plan);
  gradients_.Abandon();
  const Step start{group.decision().step()};
  return std::exchange(newest_, start) > start ? Weights::kEarlier : Weights::kReplaced;
}

Slice ServerClient::Place(LinkId link, const pb::Message& message, size_t bytes) {
  const size_t copy = *links_->Find(link);
  const HolderSpec& holder = (*links_)[copy].holder;
  if (IsForOneTrainer(message)) return reads_.Place(holder.chunk, message, bytes);
  // The old weights are about to be overwritten, and nothing computed from them can count.
  const pb::Weights& weights = message.weights();
  if (!message.has_weights() || !Accept(copy, weights, bytes)) return {};
  Slice& landing = landings_[holder.chunk];
  if (landing.empty()) landing = env_.Allocate(holder.share.floats.bytes(), Sharing::kShared);
  if (weights.parts() == 0) return landing;
  return landing.Sub((weights.begin() - holder.share.floats.begin) * sizeof(float), bytes);
}

void ServerClient::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  const size_t copy = *links_->Find(link);
  const HolderSpec& holder = (*links_)[copy].holder;
  if (IsForOneTrainer(message)) return reads_.OnAnswer(holder.chunk, message, std::move(payload));
  if (asynchronous_ && message.assignment().step() > 0) {
    newest_ = std::max(newest_, Step{message.assignment().step() - 1});
  }
  const pb::Weights& weights = message.weights();
  if (!message.has_weights() || !Accept(copy, weights, payload.size())) return;
  (*links_)[copy].dialer.OnAnswer();
  Pull& pull = pulls_[copy];
  if (weights.parts() > 0) {
    const std::pair answer(weights.step(), weights.has_call() ? weights.call() + 1 : 0);
    if (answer < pull.parts_of) return;
    if (std::exchange(pull.parts_of, answer) != answer) {
      pull.parts.clear();
      pull.arrived = {};
    }
    pull.parts.insert(weights.begin());
    pull.arrived.Add({weights.begin(), weights.begin() + payload.size() / sizeof(float)});
    if (pull.parts.size() < weights.parts()) return;
  } else if (holder.serves) {
    weights_[holder.chunk] = std::move(payload);
  }
  if (weights.has_call()) {
    pull.has_answered = true;
  } else {
    pull.step = Step{weights.step()};
    pull.asked = false;
  }
}

bool ServerClient::OnClosed(LinkId link) {
  const std::optional<size_t> copy = links_ ? links_->Find(link) : std::nullopt;
  if (!copy) return false;
  links_->OnClosed(*copy);
  pulls_[*copy] = {.has_answered = pulls_[*copy].has_answered};
  return true;
}

Time ServerClient::Advance(const pb::Plan& plan, Outbox& outbox) {
  if (!links_) return kNever;
  const Time next =
      links_->Advance(outbox, [&](size_t copy, bool /*is_new_link*/) { Ask(plan, copy); });
  for (size_t copy = 0; copy < links_->size(); ++copy) {
    HolderLinks::Link& link = (*links_)[copy];
    if (link.holder.serves) reads_.Ask(link.holder.chunk, link.dialer, links_->FenceOf(copy));
  }
  return next;
}

void ServerClient::Connect(const pb::Plan& plan) {
  links_.emplace(env_, fence_, MapToServers(plan), plan.spec().transport());
  pulls_.resize(links_->size());
}

void ServerClient::Ask(const pb::Plan& plan, size_t copy) {
  Pull& pull = pulls_[copy];
  HolderLinks::Link& link = (*links_)[copy];
  const auto send = [&](const auto& fill) {
    pb::Message message = links_->FenceOf(copy).Stamp();
    message.mutable_pull()->set_quiet(!link.holder.serves);
    fill(*message.mutable_pull());
    link.dialer.Send(message);
  };
  if (replicated_ && pull.step) {
    if (!call_ || pull.has_answered || std::exchange(pull.has_called, true)) return;
    return send([&](pb::Pull& body) { *body.mutable_call() = *call_; });
  }
  if (pull.step && !link.holder.serves) return;
  const std::optional<Step> wanted = !pull.step      ? Step{}
                                     : asynchronous_ ? NextLoopEnd(plan, *pull.step)
                                                     : Next(*pull.step);
  if (!wanted || !link.dialer.open() || std::exchange(pull.asked, true)) return;
  send([&](pb::Pull& body) { body.set_step(*wanted); });
}

void ServerClient::ServeRows(Trainer& trainer) {
  if (const std::optional<RowRequest> request = trainer.process().TakeLookup()) {
    reads_.ReadRows(trainer.local_rank(), request->lookup, request->out);
  }
  if (reads_.TakeRows(trainer.local_rank())) trainer.process().OnFound();
}

std::optional<Step> ServerClient::step() const {
  if (!links_) return std::nullopt;
  std::optional<Step> oldest = pulls_[0].step;
  for (size_t copy = 1; copy < pulls_.size(); ++copy) {
    if ((*links_)[copy].holder.serves) oldest = std::min(oldest, pulls_[copy].step);
  }
  return asynchronous_ || replicated_ || oldest == newest_ ? oldest : std::nullopt;
}

std::optional<RangeSet> ServerClient::Pending() const {
  if (!links_ || asynchronous_ || replicated_) return std::nullopt;
  RangeSet pending;
  for (size_t copy = 0; copy < pulls_.size(); ++copy) {
    const HolderSpec& holder = (*links_)[copy].holder;
    const Pull& pull = pulls_[copy];
    if (!holder.serves || pull.step == newest_) continue;
    if (pull.parts_of != std::pair<uint64_t, uint64_t>(newest_, 0)) return std::nullopt;
    pending |= holder.share.floats - pull.arrived;
  }
  return pending;
}

// A replica makes a call only after its last has been answered, so an earlier one has been made.
bool ServerClient::Call(const pb::OptimizerCall& call) {
  const auto order = [](const pb::OptimizerCall& each) {
    return std::pair(each.step(), each.number());
  };
  if (!call_ || order(call) > order(*call_)) {
    call_ = call;
    for (Pull& pull : pulls_) pull.has_called = pull.has_answered = false;
  }
  return links_ &&
         (order(call) < order(*call_) || std::ranges::all_of(pulls_, &Pull::has_answered));
}

bool ServerClient::Accept(size_t copy, const pb::Weights& weights, size_t bytes) {
  const Step step{weights.step()};
  const HolderSpec& holder = (*links_)[copy].holder;
  const Range part{weights.begin(), weights.begin() + bytes / sizeof(float)};
  const bool fits =
      weights.parts() > 0
          ? holder.share.floats.Contains(part) && part.bytes() == bytes && pulls_[copy].step
          : bytes == (holder.serves ? holder.share.floats.bytes() : 0);
  if (!fits) return false;
  if (weights.has_call()) {
    return call_ && step == call_->step() && weights.call() == call_->number();
  }
  if (step <= pulls_[copy].step) return false;
  newest_ = std::max(newest_, step);
  return true;
}

}  // namespace paceline
