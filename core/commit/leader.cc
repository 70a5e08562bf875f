#include "core/commit/leader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string_view>
#include <tuple>
#include <utility>

#include "core/membership/chunk_map.h"
#include "core/runtime/identity.h"
#include "core/spec/bytes.h"

namespace paceline {

Leader::Leader(Environment& env, Fence fence, const pb::Plan& plan, const Holder& holder)
    : env_(env),
      fence_(fence),
      shard_(holder.shard()),
      snapshotter_(holder.snapshotter()),
      last_step_(LastStep(plan)),
      decision_(holder.decision()),
      opened_(env.Now()),
      boundary_(plan.declaration()),
      // Where trainers take local steps, those have been clipped already.
      clip_grad_norm_(plan.declaration().has_outer() ? 0 : plan.declaration().clip_grad_norm()),
      timeouts_(plan.spec()) {
  for (const HolderSpec& copy : MapToServers(plan)) {
    voters_.push_back({.name = ProcessName(pb::ROLE_PS, copy.index), .server = copy.index});
  }
  servers_ = voters_.size();
  decision_.clear_compare();
}

void Leader::OnMessage(LinkId link, const pb::Message& message) {
  if (message.has_roster()) OnRoster(link, message.roster());
  if (message.has_recomputed() && message.recomputed().step() == open_step()) {
    OnRecomputed(message.recomputed());
  }
  if (message.has_partial_result()) {
    for (const auto& [other, worker] : workers_) {
      if (other != link) env_.Send(other, message);
    }
  }
  if (message.has_task_error() && CouldCount(message.task_error()))
    task_errors_.Add(message.task_error());
  const uint32_t place = message.vote().voter();
  if (!message.has_vote() || place >= voters_.size() ||
      (place >= servers_ && !fence_.Admits(message))) {
    return;
  }
  // Links are numbered as they come, so a late message on an old one cannot displace a new one.
  if (Voter& voter = voters_[place]; link > voter.link) {
    voter.link = link;
    voter.informed = false;
  }
  if (place >= servers_ && message.vote().step() == open_step()) {
    boundary_.OnVote(place - servers_, message.vote());
  }
  OnVote(message.vote());
}

void Leader::OnRoster(LinkId link, const pb::Roster& roster) {
  Worker& worker = workers_[link];
  if (roster.sequence() <= worker.sequence) return;
  worker.sequence = roster.sequence();
  std::vector<TrainerId> gone = std::exchange(worker.trainers, {});
  for (const pb::Roster::Trainer& trainer : roster.trainers()) {
    const TrainerId id{trainer.index(), trainer.life(), static_cast<uint64_t>(link)};
    OnTrainer(id, trainer);
    worker.trainers.push_back(id);
    std::erase(gone, id);
  }
  for (const TrainerId& id : gone) OnTrainerGone(id);
}

void Leader::OnClosed(LinkId link) {
  for (Voter& voter : voters_) {
    if (voter.link == link) voter.link = LinkId::kNone;
  }
  if (const auto worker = workers_.extract(link)) {
    for (const TrainerId& id : worker.mapped().trainers) OnTrainerGone(id);
  }
}

Time Leader::Advance(const pb::Plan& plan, bool ledger_has_room) {
  if (const Step before = std::exchange(last_step_, LastStep(plan)); before != last_step_) {
    const bool paused = open_step() > std::min(before, last_step_);
    if (paused) opened_ = env_.Now();
    OnLastStepMoved(plan, paused);
  }
  FollowPlan(plan);
  ledger_has_room_ = ledger_has_room;
  if (std::exchange(pause_, plan.pause()) != plan.pause()) opened_ = env_.Now();
  uint64_t steps = ledger_has_room && !stopped() ? CommittableSteps() : 0;
  tables_lack_room_ = steps > 0 && !CheckRoom(plan.allowance());
  if (tables_lack_room_) steps = 0;
  if (steps > 0) {
    Commit(steps);
    FollowPlan(plan);
  }
  MaybeOrderSnapshot(plan, steps);
  InformVoters();
  const bool awaits_boundary = (wants_snapshot_ || pause_ != 0 || halt_) && boundary_.pending();
  const bool deals = task_errors_.failure().empty() && !stopped() && !awaits_boundary;
  const Time next = deals ? Deal() : kNever;
  return std::min(next, env_.Now() < StalledAt() ? StalledAt() : kNever);
}

void Leader::FillReport(pb::Report& report) const {
  if (!task_errors_.failure().empty()) report.set_failure(task_errors_.failure());
  if (halt_) *report.mutable_halt() = *halt_;
  if (pause_ != 0 && stopped()) {
    report.mutable_pause()->set_number(pause_);
    report.mutable_pause()->set_step(decision_.step());
  }
  if (env_.Now() >= StalledAt()) report.set_waiting(Awaited());
}

void Leader::DescribeNow(pb::Vitals& vitals) const {
  if (open_step() <= last_step_) vitals.set_awaits(Awaited());
}

bool Leader::CheckRoom(const pb::Allowance& allowance) {
  if (allowance.memory().empty() && allowance.disk() == 0) return !stopped();
  const auto halt = [&](const std::string& need, uint64_t room, std::string_view remedy) {
    if (halt_) return;
    halt_.emplace().set_step(boundary_.reached() ? decision_.step() : open_step());
    halt_->set_reason(
        fmt::format("step {} may take the tables to {}, but the budget leaves them {}. The job has "
                    "a checkpoint of step {}: to go on from it, {}",
                    uint64_t{open_step()}, need, FormatBytes(room), halt_->step(), remedy));
  };
  uint64_t stored = 0;
  bool is_copied = snapshotter_.IsUnderWay(decision_);
  std::map<std::string_view, std::tuple<uint32_t, uint64_t, uint64_t>> needs;  // By process.
  for (size_t i = 0; i < (servers_ > 0 ? servers_ : voters_.size()); ++i) {
    const pb::Ready ready = voters_[i].ready.value_or(pb::Ready());
    stored += ready.stored_table_bytes();
    is_copied = is_copied || ready.lacks_rows();
    auto& [server, tables, kept] = needs[voters_[i].name];
    server = voters_[i].server;
    tables += ready.table_bytes();
    kept += ready.kept_bytes();
  }
  bool crowded = false;
  for (const auto& [name, need] : needs) {
    const auto [server, tables, kept] = need;
    const uint64_t room = std::cmp_less(server, allowance.memory_size())
                              ? allowance.memory(static_cast<int>(server))
                              : 0;
    if (room == 0) continue;
    crowded = crowded || tables + kept > room;
    if (tables <= room) continue;
    halt(fmt::format("{} of {}'s memory", FormatBytes(tables), name), room,
         servers_ > 0 ? "add servers or raise parameterServers.memoryBudget"
                      : "raise workers.memoryBudget");
  }
  if (allowance.disk() > 0 && stored > allowance.disk()) {
    halt(FormatBytes(stored) + " of each checkpoint", allowance.disk(),
         "raise coordinator.diskBudget or lower checkpoint.keep");
  }
  return !stopped() && !(crowded && is_copied);
}

void Leader::Commit(uint64_t steps) {
  std::vector<const pb::Ready*> parts;
  for (Voter& voter : voters_) {
    voter.informed = false;
    if (voter.ready) parts.push_back(&*voter.ready);
  }
  SetSkipAndClip(parts, clip_grad_norm_, decision_);
  decision_.set_step(decision_.step() + steps);
  decision_.set_time(env_.UnixSeconds());
  if (!std::isfinite(decision_.grad_norm())) {
    env_.Log(Severity::kWarning,
             fmt::format("skipping step {}: its gradient is not finite", decision_.step()));
  }
  decision_.clear_compare();
  for (Voter& voter : voters_) {
    voter.ready.reset();
    voter.state.reset();
  }
  opened_ = env_.Now();
  boundary_.OnCommitted();
  OnCommitted();
}

void Leader::MaybeOrderSnapshot(const pb::Plan& plan, uint64_t just_committed) {
  const bool final = halt_ || pause_ != 0 || IsFinalStep(plan, Step{decision_.step()});
  if (snapshotter_.IsDue(decision_, just_committed, final) ||
      (snapshotter_.IsUnderWay(decision_) && boundary_.HasMissed(decision_))) {
    WantSnapshot();
  }
  if (!wants_snapshot_ || !boundary_.reached()) return;
  wants_snapshot_ = false;
  decision_.set_snapshot_step(decision_.step());
  for (Voter& voter : voters_) voter.informed = false;
}

void Leader::InformVoters() {
  for (Voter& voter : voters_) {
    if (voter.link == LinkId::kNone || std::exchange(voter.informed, true)) continue;
    pb::Message message = fence_.Stamp();
    *message.mutable_decision() = decision_;
    env_.Send(voter.link, message);
  }
}

Time Leader::StalledAt() const {
  if (open_step() <= last_step_) return opened_ + std::max(timeouts_.stall, 2 * patience());
  return shard_.step() < decision_.step() ? opened_ + timeouts_.stall : kNever;
}

std::string Leader::Awaited() const {
  const std::string& self = voters_[0].name;
  if (open_step() > last_step_) {
    return fmt::format("step {} awaits {}, which has yet to apply it", decision_.step(), self);
  }
  const auto awaits = [&](std::string_view whom) {
    return fmt::format("step {} awaits {}", uint64_t{open_step()}, whom);
  };
  if (pause_ != 0 && stopped()) return awaits("a checkpoint, for a process that is about to exit");
  if (!ledger_has_room_) return awaits("the coordinator, which has to store the ledger first");
  if (tables_lack_room_) {
    return awaits(snapshotter_.IsUnderWay(decision_)
                      ? "the checkpoint that is being written, for room in memory"
                      : "a newcomer's copy of the tables, for room in memory");
  }
  for (const Voter& voter : std::span(voters_).subspan(1)) {
    if (voter.link != LinkId::kNone) continue;
    return awaits(fmt::format("{}, which is not connected to {}", voter.name, self));
  }
  return awaits(AwaitedWork());
}

}  // namespace paceline
