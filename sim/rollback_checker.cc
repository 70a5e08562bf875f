#include "sim/rollback_checker.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/base/range_set.h"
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
  if (!expects_mismatches_ &&
      (message.report().has_mismatch() || message.plan().inquiry_step() > 0)) {
    world_.Fail("{} has found a mismatch, though all compute alike: {}", from.name(),
                message.report().mismatch().ShortDebugString());
  }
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
    if (message.group() != 0 && message.group() != group_.number()) break;
    committed_ = std::max(committed_, record.step());
  }
}

// The coordinator may decide on a rollback long before it can carry that out.
void RollbackChecker::OnAdvanced(Process& process) {
  if (process.role() != pb::ROLE_COORDINATOR || committed_ == origin_) return;
  lost_ =
      lost_ || !HasServers(process) || (job_.strategy() != pb::STRATEGY_PS && !HasHolder(process));
}

void RollbackChecker::OnPlan(uint64_t generation, const pb::Plan& plan) {
  if (generation > generation_) {
    // A coordinator that dies between recording a generation and announcing it skips that one.
    const uint64_t origin = plan.origin().step();
    if (!plan.has_origin()) return;
    if (Process* coordinator = cluster_.coordinator()) OnAdvanced(*coordinator);
    if (origin < committed_ && !lost_ && !disk_.harmed() && !expects_mismatches_) {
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
  if (servers_.empty() || !group.copies().empty())
    committed_ = std::min(committed_, group.decision().step());
}

bool RollbackChecker::HasServers(const Process& coordinator) const {
  const auto is_in_place = [&](uint64_t server) { return InPlace(server) != nullptr; };
  if (group_.copies().empty()) return std::ranges::all_of(servers_, is_in_place);
  std::set<uint32_t> chunks;
  for (const pb::WorkerGroup::ServerCopy& copy : group_.copies()) {
    const Member* server = InPlace(copy.instance());
    if (server == nullptr || server->generation != generation_) continue;
    const auto is_whole = [&](const pb::ChunkStatus& status) {
      return status.chunk() == copy.chunk() && status.whole() &&
             (copy.donor() || status.group() == group_.number());
    };
    if (std::ranges::any_of(server->report.chunks(), is_whole) && Counts(*server, coordinator)) {
      chunks.insert(copy.chunk());
    }
  }
  return chunks.size() == servers_.size();
}

bool RollbackChecker::HasHolder(const Process& coordinator) const {
  RangeSet lacking(Range{0, group_.floats()});
  for (int rank = 0; rank < group_.members_size(); ++rank) {
    const Member* member = InPlace(group_.members(rank).instance());
    if (member == nullptr || member->generation != generation_) continue;
    const uint64_t last_group_with_state = member->report.group_status().last_group_with_state();
    const bool holds = last_group_with_state == group_.number() ||
                       (last_group_with_state != 0 && std::cmp_less(rank, group_.donors()));
    if (!holds || !Counts(*member, coordinator)) continue;
    lacking = lacking - RangeSet::FromBounds(last_group_with_state == group_.number()
                                                 ? member->report.group_status().held()
                                                 : group_.members(rank).held());
    if (lacking.empty()) return true;
  }
  return false;
}

bool RollbackChecker::Counts(const Member& holder, const Process& coordinator) const {
  // Nothing tells one that stays away from one that has died.
  const bool away = world_.now() - holder.heard > Timeouts().absence &&
                    !network_.HasLink(coordinator, *holder.process);
  // The decision on the step before a stage, or on a checkpoint's, may have died with the leader.
  const uint64_t leader =
      group_.copies().empty() ? group_.members(0).instance() : group_.copies(0).instance();
  return !away && (holder.report.step() >= staged_ || InPlace(leader) != nullptr);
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
