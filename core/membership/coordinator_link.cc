#include "core/membership/coordinator_link.h"

#include <fmt/core.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "core/runtime/meter.h"

namespace paceline {
namespace {

bool Supersedes(const pb::Plan& plan, const pb::Plan& other) {
  return std::pair(plan.incarnation(), plan.sequence()) >
         std::pair(other.incarnation(), other.sequence());
}

// Equal for equal messages. Otherwise a map's entries come in any order.
void WriteCanonical(const pb::Report& report, std::string& bytes) {
  bytes.resize(report.ByteSizeLong());
  google::protobuf::io::ArrayOutputStream stream(bytes.data(), static_cast<int>(bytes.size()));
  google::protobuf::io::CodedOutputStream coded(&stream);
  coded.SetSerializationDeterministic(true);
  report.SerializeWithCachedSizes(&coded);
}

}  // namespace

CoordinatorLink::CoordinatorLink(Environment& env, Identity identity,
                                 const pb::Endpoints& coordinator)
    : env_(env),
      identity_(std::move(identity)),
      dialer_(env, coordinator, pb::TRANSPORT_GRPC),
      traces_(env, identity_.role, identity_.index, identity_.host) {}

bool CoordinatorLink::OnMessage(LinkId link, const pb::Message& message) {
  if (!dialer_.Owns(link)) return false;
  if (message.has_dismissal()) {
    if (!dismissal_) env_.Log(Severity::kInfo, "dismissed: " + message.dismissal().reason());
    dismissal_ = message.dismissal();
    return true;
  }
  if (message.has_trace()) {
    traces_.OnStored(message.trace());
    return true;
  }
  if (message.has_probe()) {
    probe_ = std::max(probe_, message.probe());
    next_heartbeat_ = env_.Now();
    return true;
  }
  if (!message.has_plan()) return false;

  if (!plan_ || Supersedes(message.plan(), *plan_)) {
    plan_ = message.plan();
    timeouts_ = Timeouts(plan_->spec());
    next_heartbeat_ = std::min(next_heartbeat_, env_.Now() + timeouts_.heartbeat);
    env_.meter().tracer().Follow(*plan_);
    const Fence fence{message.job(), Generation{message.generation()}};
    if (std::exchange(fence_, fence) != fence) GoBackTo(Step{plan_->origin().step()});
  }
  if (!dialer_.answered()) {
    env_.Log(Severity::kInfo,
             fmt::format("joined coordinator incarnation {}", message.plan().incarnation()));
  }
  dialer_.OnAnswer();
  return true;
}

bool CoordinatorLink::OnClosed(LinkId link) {
  if (!dialer_.Owns(link)) return false;
  if (dialer_.answered() && !dismissal_) env_.Log(Severity::kWarning, "lost the coordinator");
  if (dialer_.answered()) lost_at_ = env_.Now();
  dialer_.OnClosed();
  probe_ = 0;
  return true;
}

Time CoordinatorLink::Report(pb::Report report, Generation generation, Step step,
                             absl::FunctionRef<void(pb::Vitals&)> vitals) {
  const bool new_link = dialer_.MaybeDial();
  SendTraces(env_.meter().oldest_open());
  if (!dialer_.open()) return dialer_.next_dial();

  const Fence fence{fence_.job, generation};
  WriteCanonical(report, report_);
  const bool is_news = new_link || fence != last_fence_ || report_ != last_report_;
  if (is_news || env_.Now() >= next_heartbeat_) {
    pb::Message message = fence.Stamp();
    pb::Report& body = *message.mutable_report() = std::move(report);
    body.set_role(identity_.role);
    body.set_index(identity_.index);
    body.set_instance(identity_.instance);
    body.set_epoch(identity_.epoch);
    *body.mutable_endpoints() = identity_.endpoints;
    body.set_memory_bytes(identity_.memory_bytes);
    body.set_sequence(++reports_);
    body.set_step(step);
    body.set_probe(probe_);
    body.set_host(identity_.host);
    body.set_node(identity_.node);
    vitals(*body.mutable_vitals());
    body.mutable_vitals()->set_work_bytes(env_.work_bytes());
    dialer_.Send(message);
    last_fence_ = fence;
    last_report_ = report_;
    next_heartbeat_ = env_.Now() + timeouts_.heartbeat;
  }
  return next_heartbeat_;
}

void CoordinatorLink::SendLastTraces() {
  env_.meter().Cut();
  SendTraces(Step{std::numeric_limits<uint64_t>::max()});
}

void CoordinatorLink::GoBackTo(Step step) {
  env_.meter().GoBackTo(step);
  traces_.GoBackTo(step);
}

void CoordinatorLink::SendTraces(Step end) {
  if (plan_) traces_.Advance(end, plan_->spec().workers().trainers(), dialer_, fence_);
}

std::optional<ExitStatus> CoordinatorLink::MayLeave(bool unsaved, Time& next) {
  if (dialer_.answered()) return std::nullopt;
  if (!unsaved || !plan_ || plan_->coordinator_leaving()) return kExitInterrupted;
  if (const Time deadline = lost_at_ + timeouts_.absence; env_.Now() < deadline) {
    next = std::min(next, deadline);
    return std::nullopt;
  }
  env_.Log(Severity::kWarning,
           "exiting without a checkpoint, since the coordinator is away: the steps since the last "
           "one may have to be taken again");
  return kExitFailed;
}

std::string CoordinatorLink::Awaited() const {
  if (dialer_.answered()) return "";
  return fmt::format("the coordinator at {} does not answer", dialer_.peer().grpc());
}

}  // namespace paceline
