#include "core/server/server.h"

#include <algorithm>
#include <utility>

#include "core/runtime/meter.h"
#include "proto/status.pb.h"

namespace paceline {

Server::Server(Environment& env, Identity identity, const pb::Endpoints& coordinator)
    : env_(env), coordinator_(env_, std::move(identity), coordinator) {
  env.meter().AddLane();
}

Slice Server::Place(LinkId link, const pb::Message& message, size_t bytes) {
  if (!service_ || !service_->fence().Admits(message)) return {};
  return service_->Place(link, message, bytes);
}

void Server::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (coordinator_.OnMessage(link, message)) {
    FollowPlan();
  } else if (service_ && service_->fence().Admits(message)) {
    service_->OnMessage(link, message, std::move(payload));
  } else if (!coordinator_.dialer().Owns(link)) {
    env_.Close(link);
    OnClosed(link);
  }
}

void Server::OnClosed(LinkId link) {
  if (!coordinator_.OnClosed(link) && service_) service_->OnClosed(link);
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
  if (!service_) return coordinator_.Report(std::move(report), {}, {}, [](pb::Vitals&) {});

  const pb::Plan& plan = *coordinator_.plan();
  Time due = service_->Advance(plan);
  while (env_.Deliver(*this)) due = service_->Advance(plan);
  next = std::min(next, due);
  service_->FillReport(plan, report);
  const auto vitals = [&](pb::Vitals& out) { service_->Describe(out); };
  return std::min(next, coordinator_.Report(std::move(report), service_->fence().generation,
                                            service_->step(), vitals));
}

void Server::Describe(pb::Status& status) const {
  pb::Report report;
  if (service_) {
    service_->FillReport(*coordinator_.plan(), report);
    status.set_step(service_->step());
    status.set_generation(service_->fence().generation);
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
  if (service_) service_->holder().shard().Describe(readings);
}

void Server::FollowPlan() {
  const pb::Plan* plan = coordinator_.plan();
  if (plan == nullptr || (service_ && service_->fence() == coordinator_.fence())) return;
  service_.reset();
  const Identity& self = coordinator_.identity();
  if (plan->has_origin() && std::cmp_less(self.index, plan->servers_size()) &&
      plan->servers(static_cast<int>(self.index)).instance() == self.instance) {
    service_.emplace(env_, coordinator_.fence(), *plan, MapToServers(*plan)[self.index],
                     coordinator_.dialer());
  }
}

std::optional<ExitStatus> Server::MayLeave(Time& next) {
  if (!leaving_) return std::nullopt;
  if (!service_ || !service_->holder().loaded()) return kExitInterrupted;
  const Holder& holder = service_->holder();
  return coordinator_.MayLeave(!holder.HasCheckpointOf(Step{holder.decision().step()}), next);
}

}  // namespace paceline
