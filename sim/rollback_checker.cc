#include "sim/rollback_checker.h"

#include <algorithm>
#include <utility>

#include "core/coordinator/coordinator.h"

namespace paceline::sim {

RollbackChecker::RollbackChecker(World& world, const Job& job, const Reference& reference,
                                 Cluster& cluster, const Network& network, const Disk& disk)
    : world_(world),
      job_(job),
      reference_(reference),
      cluster_(cluster),
      network_(network),
      disk_(disk) {
  world_.Observe(*this);
}

void RollbackChecker::OnSend(Process& from, const pb::Message& message, const Slice& /*payload*/) {
  if (message.has_plan()) OnPlan(message.generation(), message.plan());
  if (!message.has_report()) return;
  Member& member = members_[from.identity().instance];
  member.process = &from;
  member.generation = message.generation();
  member.report = message.report();
}

void RollbackChecker::OnReceive(Process& /*at*/, const pb::Message& message,
                                const Slice& /*payload*/) {
  // A late trainer may raise on torn weights, and take its own optimizer's state along.
  if (message.error() == kRaised) keeps_members_ = false;
  if (message.has_report()) members_[message.report().instance()].heard = world_.now();
  if (message.generation() != generation_) return;
  for (const pb::StepRecord& record : message.records().records()) {
    if (servers_.empty() && message.group() != group_.number()) break;
    committed_ = std::max(committed_, record.step());
  }
}

// The coordinator may decide on a rollback long before it can carry that out.
void RollbackChecker::OnAdvanced(Process& process) {
  if (process.role() != pb::ROLE_COORDINATOR || committed_ == origin_) return;
  lost_ = lost_ || !HasServers() || (job_.strategy() != pb::STRATEGY_PS && !HasHolder(process));
}

void RollbackChecker::OnPlan(uint64_t generation, const pb::Plan& plan) {
  if (generation > generation_) {
    // A coordinator that dies between recording a generation and announcing it skips that one.
    const uint64_t origin = plan.origin().step();
    if (!plan.has_origin()) return;
    if (Process* coordinator = cluster_.coordinator()) OnAdvanced(*coordinator);
    if (origin < committed_ && !lost_ && !disk_.harmed()) {
      world_.Fail("the job went back from step {} to step {}, though no state was lost", committed_,
                  origin);
    }
    if (origin < floor_) {
      world_.Fail("the job was stopped after step {}, but goes on from step {}", floor_, origin);
    }
    generation_ = generation;
    committed_ = origin_ = origin;
    servers_.clear();
    for (const pb::Plan::Server& server : plan.servers()) servers_.push_back(server.instance());
    group_.Clear();
    lost_ = false;
  }
  if (generation < generation_) return;
  staged_ = plan.stages().empty() ? 0 : plan.stages().rbegin()->step();
  if (plan.group().open() && plan.group().number() > group_.number()) OnGroup(plan.group());
}

void RollbackChecker::OnGroup(const pb::WorkerGroup& group) {
  for (const pb::WorkerGroup::Member& member : group_.members()) {
    const bool stays = std::ranges::count(group.members(), member.instance(),
                                          &pb::WorkerGroup::Member::instance) > 0;
    if (keeps_members_ && !stays && group.decision().step() < reference_.steps())
      world_.Fail("worker-{} was left out for being busy", member.index());
  }
  group_ = group;
  lost_ = false;
  // Only a leader that is gone can have known of a later step.
  if (servers_.empty()) committed_ = std::min(committed_, group.decision().step());
}

bool RollbackChecker::HasServers() const {
  return std::ranges::all_of(servers_, [&](uint64_t server) { return InPlace(server) != nullptr; });
}

bool RollbackChecker::HasHolder(const Process& coordinator) const {
  for (int rank = 0; rank < group_.members_size(); ++rank) {
    const Member* member = InPlace(group_.members(rank).instance());
    if (member == nullptr || member->generation != generation_) continue;
    const uint64_t last_group_with_state = member->report.group_status().last_group_with_state();
    const bool holds = last_group_with_state == group_.number() ||
                       (last_group_with_state != 0 && std::cmp_less(rank, group_.donors()));
    // Nothing tells one that stays away from one that has died.
    const bool away = world_.now() - member->heard > Timeouts().absence &&
                      !network_.HasLink(coordinator, *member->process);
    // The decision on the step before a stage, or on a checkpoint's, may have died with the leader.
    const bool behind = member->report.step() < staged_;
    if (holds && !away && !(behind && InPlace(group_.members(0).instance()) == nullptr))
      return true;
  }
  return false;
}

const RollbackChecker::Member* RollbackChecker::InPlace(uint64_t instance) const {
  const auto member = members_.find(instance);
  if (member == members_.end() || !cluster_.IsInPlace(*member->second.process)) return nullptr;
  // A process that was given up before it had ever joined may yet do so, and take the place back.
  Process* process = cluster_.coordinator();
  const bool displaced =
      process != nullptr &&
      std::ranges::count(static_cast<Coordinator&>(process->node()).members().retired(), instance) >
          0;
  return displaced ? nullptr : &member->second;
}

}  // namespace paceline::sim
