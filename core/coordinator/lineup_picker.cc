#include "core/coordinator/lineup_picker.h"

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "core/node/membership.h"

namespace paceline {
namespace {

// How long a new coordinator gives a running lineup's members to dial it.
constexpr Duration kTimeToReturn = 3 * kHeartbeat;
constexpr Duration kBarredFor = std::chrono::seconds(10);

const Member* Answering(const Members& members, const pb::Lineup::Member& member) {
  const Member* found = Find(members, member);
  return found != nullptr && !members.IsSilent(*found) ? found : nullptr;
}

}  // namespace

const Member* Find(const Members& members, const pb::Lineup::Member& member) {
  const Member* worker = members.Worker(member.index());
  const bool found =
      worker != nullptr && worker->connected() && worker->report.instance() == member.instance();
  return found ? worker : nullptr;
}

std::vector<const Member*> LineupPicker::Holders(const Scene& scene) {
  std::vector<const Member*> holders;
  for (int rank = 0; rank < scene.opened.members_size(); ++rank) {
    const Member* member = Answering(scene.members, scene.opened.members(rank));
    if (member == nullptr || member->generation != scene.generation) continue;
    // A donor has it even if it never heard that the lineup was open, for then no step was taken.
    const uint64_t state_of = member->report.standing().state_of();
    if (state_of == scene.opened.number() ||
        (state_of != 0 && std::cmp_less(rank, scene.opened.donors()))) {
      holders.push_back(member);
    }
  }
  return holders;
}

LineupPicker::Pick LineupPicker::Choose(const Scene& scene, bool may_grow, Time now) {
  if (AwaitsReturn(scene, now)) return {};
  BarUnreachable(scene, now);
  const auto is_fit = [&](const Member* worker) {
    return !worker->report.leaving() && !worker->report.standing().lagging() &&
           !barred_until_.contains(worker->report.instance());
  };

  Pick pick{.members = Holders(scene)};
  if (std::ranges::any_of(pick.members, is_fit)) {
    std::erase_if(pick.members, std::not_fn(is_fit));
  } else if (!pick.members.empty()) {
    // One of them at least has to stay. Alone, none can be out of reach.
    const auto is_barred = [&](const Member* worker) {
      return barred_until_.contains(worker->report.instance());
    };
    if (std::ranges::any_of(pick.members, is_barred)) pick.members.resize(1);
  }
  pick.donors = pick.members.size();

  std::set<const Member*> picked(pick.members.begin(), pick.members.end());
  const auto maybe_add = [&](const Member* worker) {
    if (worker != nullptr && worker->generation == scene.generation && is_fit(worker) &&
        !scene.members.IsSilent(*worker) && picked.insert(worker).second) {
      pick.members.push_back(worker);
    }
  };
  for (const pb::Lineup::Member& member : scene.announced.members()) {
    maybe_add(Find(scene.members, member));
  }
  // A change starts all copying again, so newcomers wait for those who are at it.
  const bool copying = scene.announced.open() && pick.members.size() > pick.donors;
  if ((may_grow && !copying) || pick.members.empty()) {
    scene.members.FindWorker([&](const Member& worker) {
      // One that has finished comes back only if the job cannot end without it.
      const bool needed = pick.members.empty() || worker.report.instance() == scene.chief;
      if (worker.report.ready() || (worker.report.finished() && needed)) maybe_add(&worker);
      return false;
    });
  }
  return pick;
}

bool LineupPicker::AwaitsReturn(const Scene& scene, Time now) const {
  const auto may_return = [&](const pb::Lineup::Member& member) {
    return member.index() < scene.replicas && scene.members.Worker(member.index()) == nullptr;
  };
  return now < start_ + kTimeToReturn && std::ranges::any_of(scene.opened.members(), may_return);
}

// Of two that cannot reach each other, either may be at fault. So bar whoever is named most.
// But if one is gone or silent, that explains it, and the other may be the last worker left.
void LineupPicker::BarUnreachable(const Scene& scene, Time now) {
  std::erase_if(barred_until_, [&](const auto& entry) { return entry.second <= now; });
  const pb::Lineup& lineup = scene.announced;
  std::vector<uint32_t> blame(lineup.members_size());
  for (int rank = 0; rank < lineup.members_size(); ++rank) {
    const Member* member = Answering(scene.members, lineup.members(rank));
    if (member == nullptr || member->report.standing().lineup() != lineup.number()) continue;
    for (const uint32_t other : member->report.standing().unreached()) {
      if (other >= blame.size()) continue;
      if (Answering(scene.members, lineup.members(static_cast<int>(other))) == nullptr) continue;
      ++blame[rank];
      ++blame[other];
    }
  }
  const auto worst = std::max_element(blame.rbegin(), blame.rend());
  if (worst == blame.rend() || *worst == 0) return;
  barred_until_[lineup.members(static_cast<int>(blame.rend() - worst - 1)).instance()] =
      now + kBarredFor;
}

}  // namespace paceline
