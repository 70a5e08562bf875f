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
#include "core/membership/chunk_map.h"
#include "core/membership/state_targets.h"
#include "core/model/declaration.h"
#include "core/model/layout.h"
#include "core/model/placement.h"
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

// A copy that becomes whole in an open group is no reason for another.
bool MatchesCopies(const pb::WorkerGroup& group, const ServerCopies& copies) {
  using Copy = pb::WorkerGroup::ServerCopy;
  const auto is_listed = [&](const Copy& picked) {
    return std::ranges::any_of(group.copies(), [&](const Copy& listed) {
      return listed.chunk() == picked.chunk() && listed.instance() == picked.instance() &&
             (listed.donor() == picked.donor() || (group.open() && picked.donor()));
    });
  };
  return std::cmp_equal(group.copies_size(), copies.size()) &&
         std::ranges::all_of(copies, is_listed);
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
  const bool has_copies = HasServerCopies(job_.plan());
  if (!(job_.has_group() || has_copies) || !job_.plan().open() || holder_watch_.must_roll_back()) {
    return absl::OkStatus();
  }
  // A change loses the checkpoint that is being written, and needs a disk that works.
  const bool may_grow = checkpointer_.collector() == nullptr && !stopping &&
                        job_.state_retry.trouble().empty() && job_.ledger_retry.trouble().empty();
  GroupPicker::Pick pick;
  if (job_.has_group()) {
    // Every member is sent the list of all, so a large group takes its newcomers in waves.
    const pb::WorkerGroup& announced = job_.plan().group();
    const bool is_forming =
        !announced.open() && std::cmp_greater(announced.members_size(), grid_rules_.most_peers);
    pick = job_.picker.Choose(holder_watch_.Scene(), may_grow && !is_forming, job_.env.Now());
    if (pick.is_split) holder_watch_.OnEveryCopyLost();
    if (pick.members.empty() || pick.is_split || AwaitsWorkers(pick)) return absl::OkStatus();
  }
  ServerCopies copies;
  if (has_copies) {
    copies =
        ServerPicker(job_.members, job_.directory.state()).Choose(job_.plan().group(), may_grow);
    if (copies.empty()) return absl::OkStatus();
  }
  if (job_.plan().declaration().replicated()) AwaitBoundary(pick, copies);
  const uint64_t opened = holder_watch_.Scene().opened.number();
  std::vector<const Member*> donors(pick.members.begin(), pick.members.begin() + pick.donors);
  for (const pb::WorkerGroup::ServerCopy& copy : copies) {
    if (copy.donor()) donors.push_back(job_.members.Server(copy.index()));
  }
  for (const Member* donor : donors) {
    const bool current = donor->report.group_status().last_group_with_state() == opened;
    if (current && holder_watch_.HasOutrunTheDisk(*donor)) holder_watch_.RequireRollback();
  }
  const pb::WorkerGroup& group = job_.plan().group();
  if (MatchesPick(group, pick) && MatchesCopies(group, copies) && !IsOutdated(pick, may_grow)) {
    return MaybeOpen();
  }
  Announce(pick, copies);
  return absl::OkStatus();
}

// A worker that began alone would hold all the state, for which it may have no room.
bool Regrouper::AwaitsWorkers(const GroupPicker::Pick& pick) {
  const pb::JobSpec& spec = job_.directory.spec();
  if (job_.plan().has_group() || planner_.state_copies() == 0 ||
      std::cmp_greater_equal(pick.members.size() + job_.plan().quarantines_size(),
                             spec.workers().replicas())) {
    gathering_since_.reset();
    return false;
  }
  if (!gathering_since_) gathering_since_ = job_.env.Now();
  return job_.env.Now() < *gathering_since_ + job_.members.timeouts().absence;
}

bool Regrouper::IsOutdated(const GroupPicker::Pick& pick, bool may_grow) const {
  const pb::WorkerGroup& group = job_.plan().group();
  // Only the coordinator that began a generation serves its checkpoint.
  if (group.open() && group.donors() == 0 && !generations_.origin() &&
      pick.donors < pick.members.size()) {
    return true;
  }
  // The last coordinator may have announced one that only servers heard of.
  for (uint32_t i = 0; i < job_.servers; ++i) {
    const Member* server = job_.members.Server(i);
    if (server != nullptr && server->generation == job_.fence().generation &&
        server->report.group_status().group() > group.number()) {
      return true;
    }
  }
  if (group.floats() == 0) return false;
  const auto has_begun_to_leave = [&](const pb::WorkerGroup::Member& entry) {
    return Find(job_.members, entry)->departs() && !entry.departs();
  };
  // If all are leaving, nobody is left to take their state.
  if (std::ranges::any_of(group.members(), has_begun_to_leave) &&
      !std::ranges::all_of(pick.members, &Member::departs)) {
    return true;
  }
  return may_grow && group.open() && pick.donors == pick.members.size() &&
         (group.state_copies() != planner_.state_copies() || HasSurplus(holder_watch_.Scene()));
}

void Regrouper::Announce(const GroupPicker::Pick& pick, const ServerCopies& copies) {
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
  group.mutable_copies()->Assign(copies.begin(), copies.end());
  const pb::Declaration& model = job_.plan().declaration();
  if (const Range divided = Divided(model, job_.plan().spec()); !divided.empty()) {
    SetTargets(Layout(model), divided, planner_.state_copies(), pick.members, group);
  }
  Arrange(job_.plan(), grid_rules_, group);
}

// A newcomer that has been announced stays while a donor is only finishing its last step.
void Regrouper::AwaitBoundary(GroupPicker::Pick& pick, ServerCopies& copies) {
  using Copy = pb::WorkerGroup::ServerCopy;
  const pb::WorkerGroup& group = job_.plan().group();
  const bool from_checkpoint =
      pick.donors == 0 || (group.donors() == 0 && MatchesPick(group, pick));
  const bool hold = (!from_checkpoint && pick.donors < pick.members.size()) ||
                    (pick.donors > 0 && !std::ranges::all_of(copies, &Copy::donor));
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
  std::erase_if(copies, [&](const Copy& copy) {
    return !copy.donor() && (within_step || std::ranges::count(group.copies(), copy.instance(),
                                                               &Copy::instance) == 0);
  });
}

std::optional<pb::Decision> Regrouper::LastDecision() const {
  const pb::WorkerGroup& group = job_.plan().group();
  pb::Decision last = job_.directory.state().group().decision();
  const Checkpoint* origin = generations_.origin();
  if (origin && last.step() <= origin->manifest().step()) {
    last.set_step(origin->manifest().step());
    last.set_snapshot_step(last.step());
  }
  // Returns whether that process has stopped for this group.
  const auto hear = [&](const Member& witness, const pb::Decision* decision) {
    if (decision != nullptr && Supersedes(*decision, last)) last = *decision;
    return witness.report.group_status().group() == group.number();
  };
  const auto hear_server = [&](uint32_t index, uint32_t chunk, bool donor) {
    const Member& server = *job_.members.Server(index);
    return hear(server, donor ? &StatusOf(server, chunk)->decision() : nullptr);
  };
  bool all = true;
  for (uint32_t i = 0; i < job_.servers && group.copies().empty(); ++i) {
    all = all && hear_server(i, i, /*donor=*/true);
  }
  for (const pb::WorkerGroup::ServerCopy& copy : group.copies()) {
    all = all && hear_server(copy.index(), copy.chunk(), copy.donor());
  }
  for (int rank = 0; rank < group.members_size(); ++rank) {
    const Member& member = *Find(job_.members, group.members(rank));
    const bool donor = std::cmp_less(rank, group.donors());
    all = all && hear(member, donor ? &member.report.group_status().decision() : nullptr);
  }
  return all ? std::optional(last) : std::nullopt;
}

absl::Status Regrouper::MaybeOpen() {
  if (job_.plan().group().open() || !holder_watch_.ServersAreIntact()) return absl::OkStatus();
  const std::optional<pb::Decision> known = LastDecision();
  if (!known) return absl::OkStatus();
  const pb::Decision& last = *known;
  pb::WorkerGroup group = job_.plan().group();
  const Checkpoint* origin = generations_.origin();

  // Workers that are gone may have got further, and left a checkpoint or a stage to show for it.
  const Step step{last.step()};
  if (checkpointer_.committing() && step < checkpointer_.collector()->step())
    return absl::OkStatus();
  const bool from_origin =
      origin && origin->manifest().step() == step && job_.progress.step() == step;
  const bool behind =
      step < job_.checkpoint_step() ||
      (!job_.plan().stages().empty() && step < Reached(*job_.plan().stages().rbegin()));
  std::vector<const Member*> donors;
  donors.reserve(group.donors());
  for (uint32_t rank = 0; rank < group.donors(); ++rank) {
    donors.push_back(Find(job_.members, group.members(static_cast<int>(rank))));
  }
  const bool lacks_state = donors.empty() ? job_.has_group() && !from_origin
                                          : !GroupPicker::Cover(holder_watch_.Scene(), donors);
  awaited_holder_ = behind ? HolderAhead(holder_watch_.Scene(), step) : std::nullopt;
  if (awaited_holder_ || (behind && AwaitsServerAhead(step))) return absl::OkStatus();
  if (behind) holder_watch_.RequireRollback();
  if (lacks_state) holder_watch_.OnEveryCopyLost();
  if (holder_watch_.must_roll_back()) return absl::OkStatus();
  // The ledger must have every step so far before the group opens: newcomers have no backlog.
  if (job_.leader_moves() && job_.directory.ledger()->written() < step) {
    // The copies that write lines may have missed a decision that others heard.
    if (!group.copies().empty() && group.decision().step() < step) {
      *job_.Amend().mutable_group()->mutable_decision() = last;
    }
    return absl::OkStatus();
  }

  *group.mutable_decision() = last;
  group.set_checkpoint_step(job_.checkpoint_step());
  if (group.floats() > 0) SetHeld(holder_watch_.Scene(), group);
  if (job_.leader_moves()) {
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
  if (const Generation generation = job_.fence().generation;
      tries_.generation != generation || tries_.after != step) {
    tries_ = {.generation = generation, .after = step, .since = job_.env.Now()};
  }
  ++tries_.count;
  job_.env.Log(Severity::kInfo,
               job_.has_group() ? fmt::format("{} workers all-reduce from step {} on",
                                              group.members_size(), step + 1)
                                : fmt::format("servers hold {} copies of {} chunks from step {} on",
                                              group.copies_size(), job_.servers, step + 1));
  return absl::OkStatus();
}

bool Regrouper::AwaitsServerAhead(Step step) const {
  const auto& copies = job_.directory.state().group().copies();
  return std::ranges::any_of(copies, [&](const pb::WorkerGroup::ServerCopy& copy) {
    if (job_.members.IsPresumedDead(pb::ROLE_PS, copy.index(), copy.instance())) return false;
    const Member* server = job_.members.Server(copy.index());
    if (server == nullptr || job_.members.IsSilent(*server)) return true;
    const pb::ChunkStatus* status = StatusOf(*server, copy.chunk());
    return status != nullptr && status->whole() && !server->departs() &&
           (status->decision().step() > step ||
            server->report.group_status().group() != job_.plan().group().number());
  });
}

absl::Status Regrouper::Record(const pb::WorkerGroup& group) {
  pb::JobState state = job_.directory.state();
  *state.mutable_group() = group;
  return job_.Save(state);
}

// No leader notices this, since each group starts its clock again.
std::string Regrouper::Churn() const {
  const bool churns = tries_.generation == job_.fence().generation &&
                      tries_.after == job_.progress.step() && tries_.count > 2 &&
                      job_.env.Now() > tries_.since + kTimeToSettle;
  if (!churns) return "";
  return fmt::format("step {} has begun {} times, since the workers that all-reduce keep changing",
                     tries_.after + 1, tries_.count);
}

std::string Regrouper::Awaited() const {
  if (const pb::WorkerGroup::Member* absent = GroupPicker::AbsentHolder(holder_watch_.Scene());
      absent != nullptr && (awaited_holder_ || !holder_watch_.WorkersAreIntact())) {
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
  if (gathering_since_) return "more workers have to join, among whom to share the state out";
  if (job_.has_group() && group.members().empty())
    return "no worker with a running trainer has joined";
  const std::string& disk =
      job_.state_retry.trouble().empty() ? job_.ledger_retry.trouble() : job_.state_retry.trouble();
  return disk.empty() ? "the holders have yet to send the ledger's last lines"
                      : "the disk: " + disk;
}

}  // namespace paceline
