#include "sim/group_checker.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/range_set.h"
#include "core/membership/grid.h"
#include "core/spec/job_spec.h"
#include "proto/status.pb.h"

namespace paceline::sim {

GroupChecker::GroupChecker(World& world, const Reference& reference, Cluster& cluster)
    : world_(world), reference_(reference), cluster_(cluster) {
  world_.Observe(*this);
}

void GroupChecker::KillOneMember() {
  // An error in every trainer takes their own optimizer's state from the survivors too.
  if (reference_.doomed_step()) return;
  kill_after_ = world_.random().Between(1, 10 * uint64_t{reference_.steps()});
}

void GroupChecker::OnSend(Process& from, const pb::Message& message, const Slice& /*payload*/) {
  const pb::WorkerGroup& group = message.plan().group();
  if (group.open() && groups_.try_emplace(group.number(), group).second) {
    CheckCopies(group);
    if (group.state_copies() > 0) world_.Count("groups that shard their state");
    if (group.has_grid()) world_.Count("groups in a grid");
    if (group.stripes() > 1) world_.Count("groups with stripes");
    if (!group.copies().empty()) world_.Count("groups with servers' copies");
    world_.Count(group.donors() == 0                                   ? "groups from a checkpoint"
                 : std::cmp_less(group.donors(), group.members_size()) ? "groups with newcomers"
                                                                       : "groups of survivors");
  }
  if (killed_ && message.generation() > 1) world_.Fail("one member's death cost a rollback");
  if (message.has_probe()) world_.Count("probes");
  if (message.group() == 0) return;
  if (message.mean().kind() == pb::Mean::KIND_EARLY) world_.Count("early parts of means");
  if (message.mean().kind() == pb::Mean::KIND_REST) world_.Count("early means that counted");
  if (message.part().claim().results() > 1) world_.Count("early parts of subtrees' sums");
  if (message.has_lent() && message.lent().array() > 0) world_.Count("state lent in a step");
  if (message.has_decision()) CheckDecision(from, message);
  const auto known = groups_.find(message.group());
  const bool all_reduces = known != groups_.end() && !known->second.members().empty();

  // A replica changes only once a step is committed, and then its worker pushes nothing of that
  // one.
  for (const pb::MicroBatchResult& result : message.push().results()) {
    const uint64_t step = result.contribution().weights_step();
    if (all_reduces &&
        result.outcome().logged().at("loss") != Job::LossOf(reference_.at(step).digest)) {
      world_.FailUnlessTainted("{}'s weights for step {} differ from the plain loop's", from.name(),
                               step);
    }
  }
  if (from.role() != pb::ROLE_COORDINATOR) MaybeKill(from);
}

void GroupChecker::OnReceive(Process& at, const pb::Message& message, const Slice& /*payload*/) {
  if (message.mean().parts() == 0) return;
  means_[{message.group(), message.mean().step(), at.identity().instance}].insert(
      message.mean().rank());
}

void GroupChecker::CheckCopies(const pb::WorkerGroup& group) {
  const size_t staying =
      std::ranges::count(group.members(), false, &pb::WorkerGroup::Member::departs);
  const size_t copies = std::min<size_t>(group.state_copies(), staying);
  if (copies == 0) return;
  std::vector<RangeSet> held(copies);  // By more than so many members.
  for (const pb::WorkerGroup::Member& member : group.members()) {
    const RangeSet target = RangeSet::FromBounds(member.target());
    for (size_t i = copies - 1; i > 0; --i) held[i] |= held[i - 1] & target;
    held[0] |= target;
  }
  if (!held.back().Contains(Range{0, group.floats()})) {
    world_.Fail("some state is to be in fewer than {} of a group's {} members", copies, staying);
  }
}

void GroupChecker::CheckDecision(const Process& leader, const pb::Message& message) {
  const auto known = groups_.find(message.group());
  const uint64_t step = message.decision().step();
  if (known == groups_.end() || step <= known->second.decision().step()) return;
  const pb::WorkerGroup& group = known->second;
  if (std::exchange(checked_, {group.number(), step}) == std::pair(group.number(), step)) return;
  std::vector<uint32_t> summing;
  for (int rank = 0; rank < group.members_size(); ++rank) {
    if (Sums(group, group.members(rank))) summing.push_back(rank);
  }
  for (uint32_t rank = 0; const pb::WorkerGroup::Member& member : group.members()) {
    std::set<uint32_t>& heard = means_[{group.number(), step, member.instance()}];
    heard.insert(rank++);  // Its own never leaves its process.
    if (std::ranges::includes(heard, summing)) continue;
    world_.Fail("{} committed step {} when worker-{} lacked a part of the sum", leader.name(), step,
                member.index());
  }
}

// By the job's own word, and by the spec.
bool GroupChecker::HasSpareCopies(const Process& holder) const {
  const pb::JobSpec& spec = cluster_.spec();
  Process* coordinator = cluster_.coordinator();
  if (coordinator == nullptr || spec.state_copies() == 1) return false;
  pb::Status status;
  coordinator->node().Describe(status);
  if (!status.has_all_copies()) return false;
  if (holder.role() == pb::ROLE_PS) return spec.state_copies() > 1 && ServerCount(spec) > 1;
  return status.group_workers() != 1;
}

void GroupChecker::MaybeKill(Process& member) {
  if (kill_after_ != 1) {
    kill_after_ -= std::min<uint64_t>(kill_after_, 1);
    return;
  }
  if (!HasSpareCopies(member)) return;
  kill_after_ = 0;
  killed_ = true;
  world_.Count(member.role() == pb::ROLE_PS ? "servers killed with no rollback"
                                            : "members killed with no rollback");
  member.Kill();
}

}  // namespace paceline::sim
