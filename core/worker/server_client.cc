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

ServerClient::ServerClient(Environment& env, Fence fence, const pb::Plan& plan)
    : env_(env),
      fence_(fence),
      asynchronous_(IsAsynchronous(plan.spec())),
      replicated_(plan.declaration().replicated()),
      links_(env, fence, MapToServers(plan), plan.spec().transport()),
      reads_(env, fence, plan, links_),
      pulls_(links_.size()),
      weights_(links_.size()) {}

Slice ServerClient::Place(LinkId link, const pb::Message& message, size_t bytes) {
  const size_t server = *links_.Find(link);
  if (IsForOneTrainer(message)) return reads_.Place(server, message, bytes);
  // The old weights are about to be overwritten, and nothing computed from them can count.
  if (!message.has_weights() || !Accept(server, message.weights(), bytes)) return {};
  Slice& landing = pulls_[server].landing;
  if (landing.empty()) landing = env_.Allocate(bytes, Sharing::kShared);
  return landing;
}

void ServerClient::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  const size_t server = *links_.Find(link);
  if (IsForOneTrainer(message)) return reads_.OnAnswer(server, message, std::move(payload));
  if (asynchronous_ && message.assignment().step() > 0) {
    newest_ = std::max(newest_, Step{message.assignment().step() - 1});
  }
  if (!message.has_weights() || !Accept(server, message.weights(), payload.size())) return;
  links_[server].dialer.OnAnswer();
  if (message.weights().has_call()) {
    pulls_[server].has_answered = true;
  } else {
    pulls_[server].step = Step{message.weights().step()};
    pulls_[server].asked = false;
  }
  weights_[server] = std::move(payload);
}

bool ServerClient::OnClosed(LinkId link) {
  const std::optional<size_t> server = links_.Find(link);
  if (!server) return false;
  links_.OnClosed(*server);
  pulls_[*server].step.reset();
  pulls_[*server].asked = pulls_[*server].has_called = false;
  return true;
}

Time ServerClient::Advance(const pb::Plan& plan, Outbox& outbox) {
  const Time next = links_.Advance(outbox, [&](size_t server, bool /*is_new_link*/) {
    Pull& pull = pulls_[server];
    Dialer& dialer = links_[server].dialer;
    if (replicated_ && pull.step) {
      if (!call_ || pull.has_answered || std::exchange(pull.has_called, true)) return;
      pb::Message message = fence_.Stamp();
      *message.mutable_pull()->mutable_call() = *call_;
      return dialer.Send(message);
    }
    const std::optional<Step> wanted = !pull.step      ? Step{}
                                       : asynchronous_ ? NextLoopEnd(plan, *pull.step)
                                                       : Next(*pull.step);
    if (!wanted || !dialer.open() || std::exchange(pull.asked, true)) return;
    pb::Message message = fence_.Stamp();
    message.mutable_pull()->set_step(*wanted);
    dialer.Send(message);
  });
  reads_.Advance();
  return next;
}

void ServerClient::ServeRows(Trainer& trainer) {
  if (const std::optional<RowRequest> request = trainer.process().TakeLookup()) {
    reads_.ReadRows(trainer.local_rank(), request->lookup, request->out);
  }
  if (reads_.TakeRows(trainer.local_rank())) trainer.process().OnFound();
}

std::optional<Step> ServerClient::step() const {
  const std::optional<Step> oldest = std::ranges::min_element(pulls_, {}, &Pull::step)->step;
  return asynchronous_ || replicated_ || oldest == newest_ ? oldest : std::nullopt;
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
  return order(call) < order(*call_) || std::ranges::all_of(pulls_, &Pull::has_answered);
}

bool ServerClient::Accept(size_t server, const pb::Weights& weights, size_t bytes) {
  const Step step{weights.step()};
  if (bytes != links_[server].holder.share.floats.bytes()) return false;
  if (weights.has_call())
    return call_ && step == call_->step() && weights.call() == call_->number();
  if (step <= pulls_[server].step) return false;
  newest_ = std::max(newest_, step);
  return true;
}

}  // namespace paceline
