// How the coordinator changes who all-reduces.
//
// A step is committed only when every member holds its whole sum. So when a lineup ends, each
// member that has the state is either at the last committed step, or can get there by itself. The
// next lineup is announced closed, which makes everyone stop and report the last verdict that they
// know, and opens with the latest of those.
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "core/coordinator/coordinator.h"
#include "core/node/membership.h"
#include "core/status_macros.h"
#include "core/step/verdict.h"

namespace paceline {
namespace {

// Workers that are merely starting have mostly joined by then.
constexpr Duration kTimeToSettle = std::chrono::seconds(5);

bool IsStill(const pb::Lineup& lineup, const LineupPicker::Pick& pick) {
  std::set<uint64_t> instances;
  for (const pb::Lineup::Member& member : lineup.members()) instances.insert(member.instance());
  const auto goes_on = [&](const Member* member) {
    const uint64_t heard = member->report.standing().lineup();
    return instances.contains(member->report.instance()) &&
           (!lineup.open() || heard == lineup.number());
  };
  const auto is_donor = [](const Member* picked, const pb::Lineup::Member& member) {
    return picked->report.instance() == member.instance();
  };
  return instances.size() == pick.members.size() && std::ranges::all_of(pick.members, goes_on) &&
         (lineup.open() || (lineup.donors() == pick.donors &&
                            std::equal(pick.members.begin(), pick.members.begin() + pick.donors,
                                       lineup.members().begin(), is_donor)));
}

}  // namespace

LineupPicker::Scene Coordinator::Scene() const {
  return {members_,
          fence().generation,
          static_cast<uint32_t>(directory_.spec().workers().replicas()),
          directory_.state().lineup(),
          plan_.lineup(),
          plan_.chief()};
}

const Member* Coordinator::FirstMember() const {
  const pb::Lineup& lineup = plan_.lineup();
  const Member* first = lineup.open() ? Find(members_, lineup.members(0)) : nullptr;
  const bool holds = first != nullptr && first->generation == fence().generation &&
                     first->report.standing().state_of() == lineup.number();
  return holds ? first : nullptr;
}

absl::Status Coordinator::MaybeChangeLineup() {
  if (!AllReduces(directory_.spec()) || !plan_.open() || must_roll_back_) return absl::OkStatus();
  // A change loses the checkpoint that is being written, and needs a disk that works.
  const bool may_grow = !collection_ && leave_by_ == kNever && state_chore_.trouble().empty() &&
                        ledger_chore_.trouble().empty();
  const LineupPicker::Pick pick = picker_.Choose(Scene(), may_grow, env_.Now());
  if (pick.members.empty()) return absl::OkStatus();

  const std::span donors = std::span(pick.members).first(pick.donors);
  for (const Member* donor : donors) {
    const bool current = donor->report.standing().state_of() == Scene().opened.number();
    must_roll_back_ = must_roll_back_ || (current && HasOutrunTheDisk(*donor));
    // Then they all are, and would take the state with them.
    if (donor->report.leaving()) wanted_step_ = std::max(wanted_step_, Step{donor->report.step()});
  }
  // Only the coordinator that began a generation serves its checkpoint.
  const bool stranded = plan_.lineup().open() && plan_.lineup().donors() == 0 && !origin_ &&
                        pick.donors < pick.members.size();
  // The last coordinator may have announced one that only servers heard of.
  const auto servers = Servers();
  const auto is_ahead = [&](const Member* server) {
    return server->report.standing().lineup() > plan_.lineup().number();
  };
  const bool overtaken = servers && std::ranges::any_of(*servers, is_ahead);
  if (!stranded && !overtaken && IsStill(plan_.lineup(), pick)) return MaybeOpenLineup();

  pb::Lineup& lineup = *Amend().mutable_lineup();
  lineup.Clear();
  lineup.set_number(plan_.incarnation() << 32 | ++lineups_);
  lineup.set_donors(pick.donors);
  for (const Member* member : pick.members) {
    pb::Lineup::Member& entry = *lineup.add_members();
    entry.set_instance(member->report.instance());
    entry.set_index(member->report.index());
    *entry.mutable_endpoints() = member->report.endpoints();
  }
  return absl::OkStatus();
}

absl::Status Coordinator::MaybeOpenLineup() {
  const auto servers = Servers();
  if (plan_.lineup().open() || !servers || !ServersAreIntact()) return absl::OkStatus();
  pb::Lineup lineup = plan_.lineup();
  pb::Verdict last = directory_.state().lineup().verdict();
  if (origin_ && last.step() <= origin_->manifest().step()) {
    last.set_step(origin_->manifest().step());
    last.set_snapshot_step(last.step());
  }
  std::vector<const Member*> witnesses = *servers;
  for (const pb::Lineup::Member& member : lineup.members()) {
    witnesses.push_back(Find(members_, member));
  }
  for (size_t i = 0; i < witnesses.size(); ++i) {
    const pb::Standing& standing = witnesses[i]->report.standing();
    if (standing.lineup() != lineup.number()) return absl::OkStatus();
    if (i < servers_ + lineup.donors() && Supersedes(standing.verdict(), last)) {
      last = standing.verdict();
    }
  }

  // Workers that are gone may have got further, and left a checkpoint or a stage to show for it.
  const Step step{last.step()};
  const bool from_origin =
      origin_ && origin_->manifest().step() == step && progress_.step() == step;
  const bool behind = step < checkpoint_step() ||
                      (!plan_.stages().empty() && step < plan_.stages().rbegin()->step());
  must_roll_back_ = must_roll_back_ || behind || (lineup.donors() == 0 && !from_origin);
  if (must_roll_back_) return absl::OkStatus();
  if (servers_ == 0) {
    // Newcomers lack the lines so far, so those must be safe before the others may go.
    if (directory_.ledger()->written() < step) return absl::OkStatus();
    RETURN_IF_ERROR(directory_.ledger()->Cut(step, step).status());
    if (progress_.step() > step) GoBackTo(step);
  }

  lineup.set_open(true);
  *lineup.mutable_verdict() = last;
  lineup.set_checkpoint_step(checkpoint_step());
  pb::JobState state = directory_.state();
  *state.mutable_lineup() = lineup;
  RETURN_IF_ERROR(directory_.Save(state));
  state_chore_.OnDone();
  *Amend().mutable_lineup() = lineup;
  if (tries_.count == 0 || tries_.after != step) tries_ = {.after = step, .since = env_.Now()};
  ++tries_.count;
  env_.Log(Severity::kInfo,
           fmt::format("{} workers all-reduce from step {} on", lineup.members_size(), step + 1));
  return absl::OkStatus();
}

// No lead notices this, since each lineup starts its clock again.
std::string Coordinator::Churn() const {
  const bool churns = tries_.after == progress_.step() && tries_.count > 2 &&
                      env_.Now() > tries_.since + kTimeToSettle;
  if (!churns) return "";
  return fmt::format("step {} has begun {} times, since the workers that all-reduce keep changing",
                     tries_.after + 1, tries_.count);
}

std::string Coordinator::AwaitedOfLineup() const {
  const pb::Lineup& lineup = plan_.lineup();
  std::vector<std::string> troubles;
  for (const pb::Lineup::Member& entry : lineup.members()) {
    const Member* member = Find(members_, entry);
    const pb::Standing& standing =
        member != nullptr ? member->report.standing() : pb::Standing::default_instance();
    const char* trouble = member == nullptr                      ? "is not connected"
                          : members_.IsSilent(*member)           ? "has stopped answering"
                          : standing.lineup() != lineup.number() ? "has yet to say how far it is"
                          : standing.lagging() ? "awaits the trainer that runs its optimizer"
                          : lineup.open() && standing.state_of() != lineup.number()
                              ? "is copying the weights"
                              : nullptr;
    if (trouble == nullptr || troubles.size() == 8) continue;
    troubles.push_back(fmt::format("{} {}", ProcessName(pb::ROLE_WORKER, entry.index()), trouble));
  }
  if (!troubles.empty() || lineup.open()) return fmt::format("{}", fmt::join(troubles, ", "));
  if (lineup.members().empty()) return "no worker with a running trainer has joined";
  const std::string& disk =
      state_chore_.trouble().empty() ? ledger_chore_.trouble() : state_chore_.trouble();
  return disk.empty() ? "the workers have yet to send the ledger's last lines"
                      : "the disk: " + disk;
}

}  // namespace paceline
