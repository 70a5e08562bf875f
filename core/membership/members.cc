#include "core/membership/members.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/checkpoint/job_directory.h"
#include "core/runtime/identity.h"
#include "core/spec/job_spec.h"
#include "core/spec/limits.h"
#include "core/telemetry/events.h"
#include "proto/status.pb.h"

namespace paceline {
namespace {

constexpr size_t kMaxRetired = 4096;
constexpr const char* kReplaced = "another process has taken this one's place";

}  // namespace

std::string Member::Name() const { return ProcessName(report.role(), report.index()); }

Members::Members(Environment& env, const pb::JobState& state)
    : env_(env),
      timeouts_(state.job().spec()),
      job_(FenceId(state)),
      servers_(ServerCount(state.job().spec())),
      workers_(state.job().spec().workers().replicas()),
      retired_(state.retired().begin(), state.retired().end()),
      started_(env.Now()),
      last_tick_(env.Now()) {
  for (uint32_t i = 0; i < servers_ && std::cmp_less(i, state.servers_size()); ++i) {
    Member& member = members_[{pb::ROLE_PS, i}];
    member.heard = member.reported = member.gone_at = env.Now();
    member.report.set_role(pb::ROLE_PS);
    member.report.set_index(i);
    member.report.set_instance(state.servers(static_cast<int>(i)));
  }
}

const Member* Members::OnReport(LinkId link, const pb::Message& message) {
  const pb::Report& report = message.report();
  const Place place{report.role(), report.index()};
  const auto known = places_.find(link);
  if (known == places_.end() || known->second != place) {
    if (const auto [status, reason] = Objection(message); !reason.empty()) {
      Dismiss(link, status, reason);
      return nullptr;
    }
  }

  Member& member = members_[place];
  if (member.report.instance() != report.instance()) {
    NoteArrival(member, report);
    Retire(member);
  }
  if (report.sequence() <= member.report.sequence()) return nullptr;
  if (member.link != link) {
    if (member.connected()) env_.Close(member.link);
    Disconnect(member);
    member.link = link;
    places_[link] = place;
    env_.Log(Severity::kInfo, ProcessName(place.first, place.second) + " joined");
    if (member.report.sequence() > 0) {
      events_.push_back(
          MakeEvent(pb::Event::KIND_JOINED, member.Name() + " is back", member.Name()));
    }
  }
  // What happened before its first report to this coordinator is an earlier one's to tell.
  if (member.report.sequence() > 0) NoteRestarts(member.report, report);
  const pb::Vitals& vitals = report.vitals();
  if (vitals.awaits_trainer() || vitals.work_bytes() > member.report.vitals().work_bytes()) {
    last_worked_ = env_.Now();
  }
  Hear(member);
  member.reported = env_.Now();
  member.report = report;
  member.generation = Generation{message.generation()};
  return &member;
}

void Members::OnTraffic(LinkId link) {
  const auto known = places_.find(link);
  if (known == places_.end()) return;
  Member& member = members_.at(known->second);
  Hear(member);
  member.reported = member.heard;
}

void Members::OnHeartbeat(pb::Role role, uint32_t index, uint64_t instance) {
  const auto found = members_.find({role, index});
  if (found == members_.end() || found->second.report.instance() != instance) return;
  Member& member = found->second;
  Hear(member);
  member.gone_at = env_.Now();
  member.busy_until = env_.Now() + timeouts_.silence;
}

void Members::OnUnresponsive(const Member& member) {
  env_.Log(Severity::kWarning, member.Name() + " does not answer, and a step is late");
  members_.at(places_.at(member.link)).unresponsive = true;
}

void Members::OnClosed(LinkId link) {
  const auto known = places_.find(link);
  if (known == places_.end()) return;
  Member& member = members_.at(known->second);
  const bool left = member.report.leaving();
  const std::string news = member.Name() + (left ? " left" : " is gone");
  env_.Log(Severity::kInfo, news);
  events_.push_back(
      MakeEvent(left ? pb::Event::KIND_LEFT : pb::Event::KIND_LOST, news, member.Name()));
  member.fell_silent = HasMissedHeartbeats(member);
  member.gone_at = env_.Now();
  Disconnect(member);
}

void Members::Tick() {
  const Duration gap = env_.Now() - std::exchange(last_tick_, env_.Now());
  if (gap <= timeouts_.heartbeat) return;
  started_ += gap;
  for (auto& [place, member] : members_) {
    member.heard = std::min(member.heard + gap, last_tick_);
    member.reported = std::min(member.reported + gap, last_tick_);
    member.gone_at = std::min(member.gone_at + gap, last_tick_);
  }
}

void Members::Probe(const Member& member) {
  pb::Message message;
  message.set_probe(losses_);
  env_.Send(member.link, message);
  members_.at(places_.at(member.link)).probe = losses_;
}

bool Members::AreServersUpToDate() const {
  for (uint32_t i = 0; i < servers_; ++i) {
    const Member* server = Server(i);
    if (server != nullptr && !IsSilent(*server) && server->report.probe() < losses_) return false;
  }
  return true;
}

void Members::ProbeServers() {
  for (uint32_t i = 0; i < servers_; ++i) {
    if (const Member* server = Server(i); server != nullptr && server->probe < losses_)
      Probe(*server);
  }
}

void Members::Dismiss(LinkId link, ExitStatus status, const std::string& reason) {
  pb::Message message;
  message.mutable_dismissal()->set_exit_status(status);
  message.mutable_dismissal()->set_reason(reason);
  env_.Send(link, message);
}

void Members::DismissOnce(const Member& member, ExitStatus status, const std::string& reason) {
  if (!std::exchange(members_.at(places_.at(member.link)).dismissed, true)) {
    Dismiss(member.link, status, reason);
  }
}

const Member* Members::At(LinkId link) const {
  const auto known = places_.find(link);
  return known == places_.end() ? nullptr : &members_.at(known->second);
}

const Member* Members::Server(uint32_t index) const {
  const auto found = members_.find({pb::ROLE_PS, index});
  return found != members_.end() && found->second.connected() ? &found->second : nullptr;
}

const Member* Members::Worker(uint32_t index) const {
  const auto found = members_.find({pb::ROLE_WORKER, index});
  return found != members_.end() ? &found->second : nullptr;
}

const Member* Members::FindWorker(const std::function<bool(const Member&)>& test) const {
  for (auto it = members_.lower_bound({pb::ROLE_WORKER, 0}); it != members_.end(); ++it) {
    if (it->second.connected() && test(it->second)) return &it->second;
  }
  return nullptr;
}

void Members::ForEachConnected(const std::function<void(Member&)>& visit) {
  for (auto& [place, member] : members_) {
    if (member.connected()) visit(member);
  }
}

uint32_t Members::ConnectedWorkers() const {
  return std::ranges::count(places_, pb::ROLE_WORKER,
                            [](const auto& entry) { return entry.second.first; });
}

bool Members::HasMissedHeartbeats(const Member& member) const {
  return last_tick_ - member.heard > timeouts_.silence;
}

bool Members::IsPresumedDead(pb::Role role, uint32_t index, uint64_t instance) const {
  const auto found = members_.find({role, index});
  if (found == members_.end()) {
    // A job that is resumed with fewer workers does not get this one back.
    const Duration wait = index < workers_ ? timeouts_.absence : timeouts_.silence;
    return std::ranges::count(retired_, instance) > 0 || last_tick_ - started_ > wait;
  }
  const Member& member = found->second;
  if (member.report.instance() != instance) return true;
  if (member.connected()) return false;
  // A worker's last report says that it is going, and has let go of its state.
  const bool has_left = role == pb::ROLE_WORKER && member.departs() &&
                        member.report.group_status().last_group_with_state() == 0;
  return has_left || last_tick_ - member.gone_at >
                         (member.fell_silent ? timeouts_.abandonment : timeouts_.absence);
}

std::vector<std::string> Members::Frozen() const {
  std::vector<std::string> names;
  for (const auto& [place, member] : members_) {
    const bool has_left = member.report.leaving() && !member.connected();
    if (!has_left && last_tick_ - member.heard > timeouts_.frozen) names.push_back(member.Name());
  }
  return names;
}

void Members::Describe(pb::Members& out) const {
  for (const auto& [place, member] : members_) {
    if (place.first == pb::ROLE_WORKER && member.report.leaving() && !member.connected()) continue;
    pb::Members::Member& entry = *out.add_members();
    entry.set_role(place.first);
    entry.set_index(place.second);
    entry.set_connected(member.connected());
    entry.set_ready(member.connected() && member.report.ready());
    entry.set_step(member.report.step());
    entry.set_silent_seconds(ToSeconds(env_.Now() - member.heard));
    entry.set_longest_silence_seconds(ToSeconds(member.longest_silence));
    entry.set_trainer_restarts(member.report.trainer_restarts());
    entry.set_grpc(member.report.endpoints().grpc());
    entry.set_http(member.report.endpoints().http());
  }
}

std::pair<ExitStatus, std::string> Members::Objection(const pb::Message& message) const {
  const pb::Report& report = message.report();
  const uint32_t places = report.role() == pb::ROLE_PS       ? servers_
                          : report.role() == pb::ROLE_WORKER ? kMaxWorkers
                                                             : 0;
  if (message.job() != 0 && message.job() != job_) {
    return {kExitFailed, "this process belongs to another job than the coordinator's"};
  }
  if (report.index() >= places || report.instance() == 0) {
    return {kExitBadInput, fmt::format("the job has no place for {}: its --index must be below {}",
                                       ProcessName(report.role(), report.index()), places)};
  }
  if (std::ranges::count(retired_, report.instance()) > 0) return {kExitFailed, kReplaced};
  // One that was cut off together with the last coordinator has been retired by nobody.
  const auto holder = members_.find({report.role(), report.index()});
  if (holder != members_.end() && holder->second.connected() &&
      holder->second.report.epoch() > report.epoch()) {
    return {kExitFailed, kReplaced};
  }
  return {};
}

// The coordinator's own delay in getting to it is left out.
void Members::Hear(Member& member) {
  if (member.report.sequence() > 0) {
    const Time now = std::min(env_.Now(), last_tick_ + timeouts_.heartbeat);
    member.longest_silence = std::max(member.longest_silence, now - member.heard);
  }
  member.heard = env_.Now();
  member.unresponsive = false;
}

void Members::NoteArrival(const Member& holder, const pb::Report& report) {
  const std::string name = ProcessName(report.role(), report.index());
  if (holder.report.sequence() == 0) {
    return events_.push_back(MakeEvent(pb::Event::KIND_JOINED, name + " joined", name));
  }
  const bool silent = holder.connected() ? HasMissedHeartbeats(holder) : holder.fell_silent;
  const auto [cause, why] = holder.report.leaving() ? std::pair("terminated", "was asked to exit")
                            : silent                ? std::pair("silent", "had stopped answering")
                                                    : std::pair("died", "had died");
  events_.push_back(MakeEvent(pb::Event::KIND_RESTARTED,
                              fmt::format("{} was replaced: it {}", name, why), name, cause));
}

void Members::NoteRestarts(const pb::Report& before, const pb::Report& now) {
  for (const pb::Restart& restart : now.restarts()) {
    const auto is_as_late = [&](const pb::Restart& known) {
      return known.trainer() == restart.trainer() && known.number() >= restart.number();
    };
    if (std::ranges::any_of(before.restarts(), is_as_late)) continue;
    const std::string name = ProcessName(pb::ROLE_TRAINER, restart.trainer());
    events_.push_back(MakeEvent(pb::Event::KIND_RESTARTED,
                                fmt::format("{} was restarted: {}", name, restart.text()), name,
                                CauseWord(restart.cause())));
  }
}

void Members::Retire(Member& member) {
  if (member.report.instance() == 0) return;
  if (retired_.size() == kMaxRetired) retired_.erase(retired_.begin());
  retired_.push_back(member.report.instance());
  if (member.connected()) Dismiss(member.link, kExitFailed, kReplaced);
  Disconnect(member);
  member = {};
}

void Members::Disconnect(Member& member) {
  if (member.report.role() == pb::ROLE_PS) ++losses_;
  places_.erase(std::exchange(member.link, LinkId::kNone));
  member.plan_sequence = member.probe = 0;
  member.durable.clear();
  member.dismissed = false;
}

}  // namespace paceline
