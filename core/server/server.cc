#include "core/server/server.h"

#include <algorithm>
#include <utility>

#include "core/membership/chunk_map.h"
#include "core/runtime/meter.h"
#include "proto/status.pb.h"

namespace paceline {

Server::Server(Environment& env, Identity identity, const pb::Endpoints& coordinator)
    : env_(env), coordinator_(env_, std::move(identity), coordinator) {
  env.meter().AddLane();
}

Slice Server::Place(LinkId link, const pb::Message& message, size_t bytes) {
  return holdings_ ? holdings_->Place(link, message, bytes) : Slice();
}

void Server::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (coordinator_.OnMessage(link, message)) {
    FollowPlan();
  } else if (!(holdings_ && holdings_->OnMessage(link, message, std::move(payload))) &&
             !coordinator_.dialer().Owns(link)) {
    env_.Close(link);
    OnClosed(link);
  }
}

void Server::OnClosed(LinkId link) {
  if (!coordinator_.OnClosed(link) && holdings_) holdings_->OnClosed(link);
}

Time Server::Advance() {
  if (const auto& dismissal = coordinator_.dismissal()) {
    coordinator_.SendLastTraces();
    env_.Exit(static_cast<ExitStatus>(dismissal->exit_status()));
    return kNever;
  }
  Time next = kNever;
  if (const std::optional<ExitStatus> status = MayLeave(next)) {
    env_.Exit(*status);
    return kNever;
  }
  pb::Report report;
  report.set_leaving(leaving_);
  if (!holdings_) return coordinator_.Report(std::move(report), {}, {}, [](pb::Vitals&) {});

  Time due = holdings_->Advance();
  while (env_.Deliver(*this)) due = holdings_->Advance();
  next = std::min(next, due);
  holdings_->FillReport(report);
  const auto vitals = [&](pb::Vitals& out) { holdings_->Describe(out); };
  return std::min(next, coordinator_.Report(std::move(report), holdings_->fence().generation,
                                            holdings_->step(), vitals));
}

void Server::Describe(pb::Status& status) const {
  pb::Report report;
  if (holdings_) {
    holdings_->FillReport(report);
    status.set_step(holdings_->step());
    status.set_generation(holdings_->fence().generation);
  }
  status.set_ready(report.ready());
  const std::string away = coordinator_.Awaited();
  if (!report.ready()) {
    status.set_waiting(away.empty() ? "the coordinator has not handed out the shards yet" : away);
  } else if (!report.waiting().empty()) {
    status.set_waiting(away.empty() ? report.waiting() : report.waiting() + "; " + away);
  }
  if (const auto& dismissal = coordinator_.dismissal()) status.set_message(dismissal->reason());
}

void Server::Measure(pb::Readings& readings) const {
  if (holdings_) holdings_->Describe(readings);
}

// With several copies of each chunk, a replacement joins the generation that is under way.
void Server::FollowPlan() {
  const pb::Plan* plan = coordinator_.plan();
  if (plan == nullptr) return;
  if (holdings_ && holdings_->fence() != coordinator_.fence()) holdings_.reset();
  const Identity& self = coordinator_.identity();
  if (!holdings_ && std::cmp_less(self.index, plan->servers_size())) {
    const bool is_listed = plan->servers(static_cast<int>(self.index)).instance() == self.instance;
    if ((plan->has_origin() && is_listed) || (HasServerCopies(*plan) && plan->open())) {
      holdings_.emplace(env_, coordinator_);
    }
  }
  if (holdings_) holdings_->FollowPlan();
}

std::optional<ExitStatus> Server::MayLeave(Time& next) {
  if (!leaving_) return std::nullopt;
  if (!holdings_ || !holdings_->IsCountedOn()) return kExitInterrupted;
  return coordinator_.MayLeave(!holdings_->IsSaved(), next);
}

}  // namespace paceline
