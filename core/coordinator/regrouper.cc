#include "core/coordinator/regrouper.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "core/base/status_macros.h"
#include "core/commit/decision.h"
#include "core/runtime/identity.h"

namespace paceline {
namespace {

// Workers that are merely starting have mostly joined by then.
constexpr Duration kTimeToSettle = std::chrono::seconds(5);

// Whether the announced group is still the one that the picker wants.
bool MatchesPick(const pb::WorkerGroup& group, const GroupPicker::Pick& pick) {
  std::set<uint64_t> instances;
  for (const pb::WorkerGroup::Member& member : group.members()) instances.insert(member.instance());
  const auto goes_on = [&](const Member* member) {
    const uint64_t heard = member->report.group_status().group();
    return instances.contains(member->report.instance()) &&
           (!group.open() || heard == group.number());
  };
  const auto is_donor = [](const Member* picked, const pb::WorkerGroup::Member& member) {
    return picked->report.instance() == member.instance();
  };
  return instances.size() == pick.members.size() && std::ranges::all_of(pick.members, goes_on) &&
         (group.open() || (group.donors() == pick.donors &&
                           std::equal(pick.members.begin(), pick.members.begin() + pick.donors,
                                      group.members().begin(), is_donor)));
}

// The index of a worker that may yet come back with a later step: one that does not answer, or one
// that is left out for the moment.
std::optional<uint32_t> HolderAhead(const GroupPicker::Scene& scene, Step step) {
  if (const auto* absent = GroupPicker::AbsentHolder(scene)) return absent->index();
  for (const Member* holder : GroupPicker::Holders(scene)) {
    const pb::Report& report = holder->report;
    const uint64_t reached = std::max(report.step(), report.group_status().decision().step());
    if (reached > step && !holder->departs()) return report.index();
  }
  return std::nullopt;
}

}  // namespace

absl::Status Regrouper::Advance(bool stopping) {
  if (!job_.has_group() || !job_.plan().open() || holder_watch_.must_roll_back())
    return absl::OkStatus();
  // A change loses the checkpoint that is being written, and needs a disk that works.
  const bool may_grow = checkpointer_.collector() == nullptr && !stopping &&
                        job_.state_retry.trouble().empty() && job_.ledger_retry.trouble().empty();
  GroupPicker::Pick pick = job_.picker.Choose(holder_watch_.Scene(), may_grow, job_.env.Now());
  if (pick.members.empty()) return absl::OkStatus();
  if (job_.plan().declaration().replicated()) AwaitBoundary(pick);

  const std::span donors = std::span(pick.members).first(pick.donors);
  for (const Member* donor : donors) {
    const bool current = donor->report.group_status().last_group_with_state() ==
                         holder_watch_.Scene().opened.number();
    if (current && holder_watch_.HasOutrunTheDisk(*donor)) holder_watch_.RequireRollback();
  }
  // Only the coordinator that began a generation serves its checkpoint.
  const bool stranded = job_.plan().group().open() && job_.plan().group().donors() == 0 &&
                        !generations_.origin() && pick.donors < pick.members.size();
  // The last coordinator may have announced one that only servers heard of.
  const auto servers = holder_watch_.Servers();
  const auto is_ahead = [&](const Member* server) {
    return server->report.group_status().group() > job_.plan().group().number();
  };
  const bool overtaken = servers && std::ranges::any_of(*servers, is_ahead);
  if (!stranded && !overtaken && MatchesPick(job_.plan().group(), pick)) return MaybeOpen();

  pb::WorkerGroup& group = *job_.Amend().mutable_group();
  group.Clear();
  group.set_number(job_.plan().incarnation() << 32 | ++groups_);
  group.set_donors(pick.donors);
  for (const Member* member : pick.members) {
    pb::WorkerGroup::Member& entry = *group.add_members();
    entry.set_instance(member->report.instance());
    entry.set_index(member->report.index());
    *entry.mutable_endpoints() = member->report.endpoints();
  }
  return absl::OkStatus();
}

// A newcomer that has been announced stays while a donor is only finishing its last step.
void Regrouper::AwaitBoundary(GroupPicker::Pick& pick) {
  const pb::WorkerGroup& group = job_.plan().group();
  const bool from_checkpoint =
      pick.donors == 0 || (group.donors() == 0 && MatchesPick(group, pick));
  const bool hold = !from_checkpoint && pick.donors < pick.members.size();
  if (hold != job_.plan().hold()) job_.Amend().set_hold(hold);
  if (!hold) return;

  const std::span donors = std::span(pick.members).first(pick.donors);
  const auto position = [](const Member* donor) { return donor->report.group_status().position(); };
  if (position(std::ranges::min(donors, {}, position)) >= pb::POSITION_BETWEEN_STEPS) return;
  const bool within_step = std::ranges::count(donors, pb::POSITION_WITHIN_STEP, position) > 0;
  const auto must_wait = [&](const Member* newcomer) {
    return within_step || std::ranges::count(group.members(), newcomer->report.instance(),
                                             &pb::WorkerGroup::Member::instance) == 0;
  };
  pick.members.erase(
      std::remove_if(pick.members.begin() + pick.donors, pick.members.end(), must_wait),
      pick.members.end());
}

absl::Status Regrouper::MaybeOpen() {
  const auto servers = holder_watch_.Servers();
  if (job_.plan().group().open() || !servers || !holder_watch_.ServersAreIntact())
    return absl::OkStatus();
  pb::WorkerGroup group = job_.plan().group();
  pb::Decision last = job_.directory.state().group().decision();
  const std::optional<Checkpoint>& origin = generations_.origin();
  if (origin && last.step() <= origin->manifest().step()) {
    last.set_step(origin->manifest().step());
    last.set_snapshot_step(last.step());
  }
  std::vector<const Member*> witnesses = *servers;
  for (const pb::WorkerGroup::Member& member : group.members()) {
    witnesses.push_back(Find(job_.members, member));
  }
  for (size_t i = 0; i < witnesses.size(); ++i) {
    const pb::GroupStatus& group_status = witnesses[i]->report.group_status();
    if (group_status.group() != group.number()) return absl::OkStatus();
    if (i < job_.servers + group.donors() && Supersedes(group_status.decision(), last)) {
      last = group_status.decision();
    }
  }

  // Workers that are gone may have got further, and left a checkpoint or a stage to show for it.
  const Step step{last.step()};
  if (checkpointer_.committing() && step < checkpointer_.collector()->step())
    return absl::OkStatus();
  const bool from_origin =
      origin && origin->manifest().step() == step && job_.progress.step() == step;
  const bool behind =
      step < job_.checkpoint_step() ||
      (!job_.plan().stages().empty() && step < Reached(*job_.plan().stages().rbegin()));
  awaited_holder_ = behind ? HolderAhead(holder_watch_.Scene(), step) : std::nullopt;
  if (awaited_holder_) return absl::OkStatus();
  if (behind || (group.donors() == 0 && !from_origin)) holder_watch_.RequireRollback();
  if (holder_watch_.must_roll_back()) return absl::OkStatus();
  // The ledger must have every step so far before the group opens: newcomers have no backlog.
  if (job_.servers == 0 && job_.directory.ledger()->written() < step) return absl::OkStatus();

  *group.mutable_decision() = last;
  group.set_checkpoint_step(job_.checkpoint_step());
  if (job_.servers == 0) {
    // The last group's members will not send a line again. Before any is cut, this group is
    // recorded, still closed, so that no coordinator tries to go on with that one.
    if (std::max(job_.directory.ledger()->written(), job_.progress.step()) > step)
      RETURN_IF_ERROR(Record(group));
    RETURN_IF_ERROR(job_.directory.ledger()->Cut(step, step).status());
    if (job_.progress.step() > step) journal_.GoBackTo(step);
  }
  group.set_open(true);
  RETURN_IF_ERROR(Record(group));
  *job_.Amend().mutable_group() = group;
  if (tries_.count == 0 || tries_.after != step) tries_ = {.after = step, .since = job_.env.Now()};
  ++tries_.count;
  job_.env.Log(Severity::kInfo, fmt::format("{} workers all-reduce from step {} on",
                                            group.members_size(), step + 1));
  return absl::OkStatus();
}

absl::Status Regrouper::Record(const pb::WorkerGroup& group) {
  pb::JobState state = job_.directory.state();
  *state.mutable_group() = group;
  return job_.Save(state);
}

// No leader notices this, since each group starts its clock again.
std::string Regrouper::Churn() const {
  const bool churns = tries_.after == job_.progress.step() && tries_.count > 2 &&
                      job_.env.Now() > tries_.since + kTimeToSettle;
  if (!churns) return "";
  return fmt::format("step {} has begun {} times, since the workers that all-reduce keep changing",
                     tries_.after + 1, tries_.count);
}

std::string Regrouper::Awaited() const {
  if (const pb::WorkerGroup::Member* absent = GroupPicker::AbsentHolder(holder_watch_.Scene());
      absent != nullptr &&
      (awaited_holder_ || GroupPicker::Holders(holder_watch_.Scene()).empty())) {
    return fmt::format(
        "{} may be the last to have the weights, and {}: it must answer or be replaced",
        ProcessName(pb::ROLE_WORKER, absent->index()),
        Find(job_.members, *absent) ? "has stopped answering" : "is not connected");
  }
  const pb::WorkerGroup& group = job_.plan().group();
  if (awaited_holder_ && !group.open()) {
    return fmt::format("{} has the last step, and is out of reach or awaits its trainer",
                       ProcessName(pb::ROLE_WORKER, *awaited_holder_));
  }
  std::vector<std::string> troubles;
  for (const pb::WorkerGroup::Member& entry : group.members()) {
    const Member* member = Find(job_.members, entry);
    const pb::GroupStatus& group_status =
        member != nullptr ? member->report.group_status() : pb::GroupStatus::default_instance();
    const char* trouble = member == nullptr                ? "is not connected"
                          : job_.members.IsSilent(*member) ? "has stopped answering"
                          : job_.members.IsHeldUp(*member)
                              ? "is alive, but its event loop is held up"
                          : group_status.group() != group.number() ? "has yet to say how far it is"
                          : group_status.lagging() ? "awaits the trainer that runs its optimizer"
                          : group.open() && group_status.last_group_with_state() != group.number()
                              ? "is copying the weights"
                              : nullptr;
    if (trouble == nullptr || troubles.size() == 8) continue;
    troubles.push_back(fmt::format("{} {}", ProcessName(pb::ROLE_WORKER, entry.index()), trouble));
  }
  if (!troubles.empty() || group.open()) return fmt::format("{}", fmt::join(troubles, ", "));
  if (group.members().empty()) return "no worker with a running trainer has joined";
  const std::string& disk =
      job_.state_retry.trouble().empty() ? job_.ledger_retry.trouble() : job_.state_retry.trouble();
  return disk.empty() ? "the workers have yet to send the ledger's last lines"
                      : "the disk: " + disk;
}

}  // namespace paceline
