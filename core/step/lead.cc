#include "core/step/lead.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/node/membership.h"
#include "core/spec/bytes.h"
#include "core/step/exact_sum.h"

namespace paceline {
namespace {

constexpr Duration kShortestStall = std::chrono::seconds(2);
// As in torch.nn.utils.clip_grad_norm_.
constexpr double kClipEpsilon = 1e-6;

}  // namespace

Lead::Lead(Environment& env, Fence fence, const pb::Plan& plan, pb::Verdict last,
           const Shard& shard, const Snapshotter& snapshotter)
    : env_(env),
      fence_(fence),
      shard_(shard),
      snapshotter_(snapshotter),
      agenda_(plan.declaration(), plan.spec(), plan.stages()),
      last_step_(LastStep(plan)),
      clip_grad_norm_(plan.declaration().clip_grad_norm()),
      servers_(plan.servers_size()),
      needs_lineup_(AllReduces(plan.spec())),
      verdict_(std::move(last)) {
  for (uint32_t i = 0; i < servers_; ++i) shards_.push_back({.name = ProcessName(pb::ROLE_PS, i)});
  OpenNextStep();
}

void Lead::OnLineup(const pb::Lineup& lineup) {
  fence_.lineup = lineup.number();
  needs_lineup_ = false;
  shards_.resize(servers_);
  for (size_t i = 0; i < holders_.size(); ++i) {
    holders_[i] = std::ranges::count_if(shards_, [i](const Follower& s) { return s.holds[i]; });
  }
  for (const pb::Lineup::Member& member : lineup.members()) {
    shards_.push_back({.name = ProcessName(pb::ROLE_WORKER, member.index()),
                       .holds = std::vector<bool>(holders_.size())});
  }
  opened_ = env_.Now();
  dispatcher_.Open(holders_.size(), opened_);
  // Whoever held the workers' part of it may be gone.
  if (snapshotter_.IsUnderWay(verdict_)) OrderSnapshot();
}

void Lead::OnMessage(LinkId link, const pb::Message& message) {
  if (message.has_roster()) OnRoster(link, message.roster());
  if (message.has_mishap()) OnMishap(message.mishap());
  if (message.has_holding() && (message.holding().shard() < servers_ || fence_.Admits(message))) {
    OnHolding(link, message.holding());
  }
}

void Lead::OnRoster(LinkId link, const pb::Roster& roster) {
  Worker& worker = workers_[link];
  if (roster.sequence() <= worker.sequence) return;
  worker.sequence = roster.sequence();
  std::vector<TrainerId> gone = std::exchange(worker.trainers, {});
  for (const pb::Roster::Trainer& trainer : roster.trainers()) {
    const TrainerId id{trainer.index(), trainer.life(), static_cast<uint64_t>(link)};
    dispatcher_.Update(id,
                       {trainer.assignment(), trainer.left(), Duration(trainer.pace_nanoseconds())},
                       env_.Now());
    worker.trainers.push_back(id);
    std::erase(gone, id);
  }
  for (const TrainerId& id : gone) dispatcher_.Remove(id);
}

void Lead::OnMishap(const pb::Mishap& mishap) {
  // Work that could no longer count may have run on torn weights, so its errors mean nothing.
  if (mishap.step() != open_step() || mishap.micro_batch() >= holders_.size() ||
      holders_[mishap.micro_batch()] == shards_.size()) {
    return;
  }
  mishaps_.Add(mishap);
}

void Lead::OnHolding(LinkId link, const pb::Holding& holding) {
  if (holding.shard() >= shards_.size()) return;
  Follower& shard = shards_[holding.shard()];
  // Links are numbered as they come, so a late message on an old one cannot displace a new one.
  if (link > shard.link) {
    shard.link = link;
    shard.informed = false;
  }
  if (holding.step() != open_step()) return;
  for (const uint32_t micro_batch : holding.micro_batches()) {
    if (micro_batch >= holders_.size() || shard.holds[micro_batch]) continue;
    shard.holds[micro_batch] = true;
    if (++holders_[micro_batch] == shards_.size()) dispatcher_.OnArrived(MicroBatch{micro_batch});
  }
  if (holding.has_ready()) shard.ready = holding.ready();
}

void Lead::OnClosed(LinkId link) {
  for (Follower& shard : shards_) {
    if (shard.link == link) shard.link = LinkId::kNone;
  }
  if (const auto worker = workers_.extract(link)) {
    for (const TrainerId& id : worker.mapped().trainers) dispatcher_.Remove(id);
  }
}

Time Lead::Advance(const pb::Plan& plan, bool ledger_has_room) {
  FollowStages(plan);
  ledger_has_room_ = ledger_has_room;
  const bool commit = AllReady() && ledger_has_room && CheckRoom(plan.allowance());
  if (commit) Commit();
  const bool final = halt_ || IsFinalStep(plan, Step{verdict_.step()});
  if (snapshotter_.IsDue(verdict_, commit, final)) OrderSnapshot();
  InformFollowers();
  if (mishaps_.failure().empty() && !halt_) Deal();
  const Time now = env_.Now();
  return std::min(dispatcher_.NextDeal(now), now < StalledAt() ? StalledAt() : kNever);
}

void Lead::Describe(pb::Report& report) const {
  if (!mishaps_.failure().empty()) report.set_failure(mishaps_.failure());
  if (halt_) *report.mutable_halt() = *halt_;
  report.set_waiting(Awaited());
}

void Lead::FollowStages(const pb::Plan& plan) {
  if (LastStep(plan) <= last_step_) return;
  const bool paused = open_step() > last_step_;
  agenda_ = Agenda(plan.declaration(), plan.spec(), plan.stages());
  last_step_ = LastStep(plan);
  if (paused) OpenNextStep();
}

void Lead::OpenNextStep() {
  const uint32_t count = open_step() <= last_step_ ? agenda_.MicroBatches(open_step()) : 0;
  opened_ = env_.Now();
  holders_.assign(count, 0);
  mishaps_.OnCommitted(Step{verdict_.step()});
  for (Follower& shard : shards_) {
    shard.holds.assign(count, false);
    shard.ready.reset();
  }
  dispatcher_.Open(count, opened_);
}

// The ready rule. If a shard went ahead alone, a worker that died between two pushes would leave
// another shard missing a micro-batch whose weights are gone.
bool Lead::AllReady() const {
  const auto is_ready = [](const Follower& shard) { return shard.ready.has_value(); };
  return !needs_lineup_ && std::ranges::all_of(shards_, is_ready);
}

bool Lead::CheckRoom(const pb::Allowance& allowance) {
  const auto halt = [&](const std::string& need, uint64_t room, std::string_view remedy) {
    if (halt_) return;
    halt_.emplace().set_step(verdict_.step());
    halt_->set_reason(
        fmt::format("step {} may take the tables to {}, but the budget leaves them {}. The job has "
                    "a checkpoint "
                    "of step {}: to go on from it, {}",
                    uint64_t{open_step()}, need, FormatBytes(room), verdict_.step(), remedy));
  };
  bool crowded = false;
  uint64_t stored = 0;
  for (size_t i = 0; i < shards_.size(); ++i) {
    const pb::Ready ready = shards_[i].ready.value_or(pb::Ready());
    stored += ready.stored_table_bytes();
    const int holder = servers_ > 0 ? static_cast<int>(i) : 0;
    const uint64_t room = holder < allowance.memory_size() ? allowance.memory(holder) : 0;
    if (room == 0) continue;
    crowded = crowded || ready.table_bytes() + ready.kept_bytes() > room;
    if (ready.table_bytes() <= room) continue;
    halt(fmt::format("{} of {}'s memory", FormatBytes(ready.table_bytes()), shards_[i].name), room,
         servers_ > 0 ? "add servers or raise parameterServers.memoryBudget"
                      : "raise workers.memoryBudget");
  }
  if (allowance.disk() > 0 && stored > allowance.disk()) {
    halt(FormatBytes(stored) + " of each checkpoint", allowance.disk(),
         "raise coordinator.diskBudget or lower checkpoint.keep");
  }
  return !halt_ && !(crowded && snapshotter_.IsUnderWay(verdict_));
}

void Lead::Commit() {
  ExactSum squares;
  bool finite = true;
  bool weightless = false;
  for (Follower& shard : shards_) {
    shard.informed = false;
    if (!shard.ready) continue;
    const auto& digits = shard.ready->squares();
    squares.Add({digits.data(), static_cast<size_t>(digits.size())});
    finite = finite && shard.ready->finite();
    weightless = shard.ready->weightless();
  }
  const double norm = finite ? std::sqrt(squares.Value()) : std::numeric_limits<double>::infinity();

  verdict_.set_step(open_step());
  verdict_.set_time(env_.UnixSeconds());
  verdict_.set_grad_norm(norm);
  verdict_.set_skip(!finite || weightless);
  if (!finite) {
    env_.Log(Severity::kWarning,
             fmt::format("skipping step {}: its gradient is not finite", verdict_.step()));
  }
  verdict_.set_scale(static_cast<float>(
      clip_grad_norm_ > 0 ? std::min(1.0, clip_grad_norm_ / (norm + kClipEpsilon)) : 1.0));
  OpenNextStep();
}

void Lead::OrderSnapshot() {
  verdict_.set_snapshot_step(verdict_.step());
  for (Follower& shard : shards_) shard.informed = false;
}

void Lead::InformFollowers() {
  for (Follower& shard : shards_) {
    if (shard.link == LinkId::kNone || std::exchange(shard.informed, true)) continue;
    pb::Message message = fence_.Stamp();
    *message.mutable_verdict() = verdict_;
    env_.Send(shard.link, message);
  }
}

void Lead::Deal() {
  for (const Dispatcher::Assignment& assignment : dispatcher_.Deal(env_.Now())) {
    pb::Message message = fence_.Stamp();
    pb::Assignment& body = *message.mutable_assignment();
    body.set_index(assignment.trainer.index);
    body.set_life(assignment.trainer.life);
    body.set_number(assignment.number);
    body.set_step(open_step());
    const LinkId worker{assignment.trainer.worker};
    for (const MicroBatch micro_batch : assignment.micro_batches) {
      body.add_micro_batches(micro_batch);
      if (SendCarried(worker, micro_batch)) body.add_carried(micro_batch);
    }
    env_.Send(worker, message);
  }
}

bool Lead::SendCarried(LinkId worker, MicroBatch micro_batch) {
  const std::string& state = shard_.CarriedAfter(verdict_, micro_batch);
  if (state.empty()) return false;
  pb::Message message = fence_.Stamp();
  message.mutable_carried()->set_step(open_step());
  message.mutable_carried()->set_micro_batch(micro_batch);
  message.mutable_carried()->set_state(state);
  env_.Send(worker, message);
  return true;
}

Time Lead::StalledAt() const {
  if (open_step() > last_step_) return kNever;
  return opened_ + std::max(kShortestStall, 2 * dispatcher_.patience());
}

std::string Lead::Awaited() const {
  if (env_.Now() < StalledAt()) return "";
  const auto awaits = [&](std::string_view whom) {
    return fmt::format("step {} awaits {}", uint64_t{open_step()}, whom);
  };
  if (!ledger_has_room_) return awaits("the coordinator, which has to store the ledger first");
  if (AllReady()) return awaits("the checkpoint that is being written, for room in memory");
  const std::string& self = shards_[0].name;
  for (const Follower& shard : std::span(shards_).subspan(1)) {
    if (shard.link != LinkId::kNone) continue;
    return awaits(fmt::format("{}, which is not connected to {}", shard.name, self));
  }
  const auto has_all = [](const Follower& shard) {
    return std::ranges::count(shard.holds, false) == 0;
  };
  if (const auto ahead = std::ranges::find_if(shards_, has_all); ahead != shards_.end()) {
    if (const auto behind = std::ranges::find_if_not(shards_, has_all); behind != shards_.end()) {
      return awaits(
          fmt::format("{}, which lacks micro-batches that {} has", behind->name, ahead->name));
    }
    for (const Follower& shard : shards_) {
      if (!shard.ready) return awaits(shard.name + ", which lacks a part of the sum");
    }
  }
  return awaits(dispatcher_.Awaited());
}

}  // namespace paceline
