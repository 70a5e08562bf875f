#include "core/membership/group_picker.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

namespace paceline {
namespace {

const Member* Answering(const Members& members, const pb::WorkerGroup::Member& member) {
  const Member* found = Find(members, member);
  return found != nullptr && !members.IsSilent(*found) ? found : nullptr;
}

// By its last report. A donor has the state even if it never heard that the group was open, for
// then no step was taken.
bool HasState(const GroupPicker::Scene& scene, const Member& member, int rank) {
  const uint64_t last_group_with_state = member.report.group_status().last_group_with_state();
  return member.generation == scene.generation &&
         (last_group_with_state == scene.opened.number() ||
          (last_group_with_state != 0 && std::cmp_less(rank, scene.opened.donors())));
}

bool IsIn(const pb::WorkerGroup& group, const Member& member) {
  return std::ranges::count(group.members(), member.report.instance(),
                            &pb::WorkerGroup::Member::instance) > 0;
}

}  // namespace

const Member* Find(const Members& members, const pb::WorkerGroup::Member& member) {
  const Member* worker = members.Worker(member.index());
  const bool found =
      worker != nullptr && worker->connected() && worker->report.instance() == member.instance();
  return found ? worker : nullptr;
}

std::vector<const Member*> GroupPicker::Holders(const Scene& scene) {
  std::vector<const Member*> holders;
  for (int rank = 0; rank < scene.opened.members_size(); ++rank) {
    const Member* member = Answering(scene.members, scene.opened.members(rank));
    if (member != nullptr && HasState(scene, *member, rank)) holders.push_back(member);
  }
  return holders;
}

RangeSet GroupPicker::HeldBy(const Scene& scene, const Member& holder) {
  const pb::GroupStatus& status = holder.report.group_status();
  if (status.last_group_with_state() == scene.opened.number()) {
    return RangeSet::FromBounds(status.held()) & Range{0, scene.opened.floats()};
  }
  return RangeSet::FromBounds(std::ranges::find(scene.opened.members(), holder.report.instance(),
                                                &pb::WorkerGroup::Member::instance)
                                  ->held());
}

bool GroupPicker::Cover(const Scene& scene, std::span<const Member* const> holders) {
  RangeSet lacking(Range{0, scene.opened.floats()});
  for (const Member* holder : holders) {
    if (!lacking.empty()) lacking = lacking - HeldBy(scene, *holder);
    if (lacking.empty()) return true;
  }
  return false;
}

// A newcomer may have finished its copy since its last report, so only a worker that answers is
// known to lack the state.
const pb::WorkerGroup::Member* GroupPicker::AbsentHolder(const Scene& scene) {
  const auto is_absent = [&](const pb::WorkerGroup::Member& entry) {
    return Answering(scene.members, entry) == nullptr &&
           !scene.members.IsPresumedDead(pb::ROLE_WORKER, entry.index(), entry.instance());
  };
  const auto absent = std::ranges::find_if(scene.opened.members(), is_absent);
  return absent == scene.opened.members().end() ? nullptr : &*absent;
}

GroupPicker::Pick GroupPicker::Choose(const Scene& scene, bool may_grow, Time now) {
  if (AwaitsReturn(scene)) return {};
  BarUnreachable(scene, now);
  const auto is_fit = [&](const Member* worker) {
    return !worker->departs() && !IsBarred(*worker) &&
           (!worker->report.group_status().lagging() || scene.members.IsBusy(*worker));
  };

  Pick pick{.members = Holders(scene)};
  if (!Cover(scene, pick.members) && AbsentHolder(scene) != nullptr) return {};
  std::vector<const Member*> fit;
  std::ranges::copy_if(pick.members, std::back_inserter(fit), is_fit);
  const Time split_since = std::exchange(split_since_, kNever);
  if (Cover(scene, fit)) {
    // One that leaves may be a step ahead of those that stay, and would take that step along.
    uint64_t kept = 0;
    for (const Member* holder : fit) kept = std::max(kept, holder->report.step());
    const auto is_awaited = [&](const Member* holder) {
      return holder->report.leaving() && holder->report.step() > kept && !IsBarred(*holder) &&
             !holder->report.group_status().lagging() && IsIn(scene.announced, *holder);
    };
    std::erase_if(pick.members,
                  [&](const Member* holder) { return !is_fit(holder) && !is_awaited(holder); });
  } else if (!pick.members.empty()) {
    // One of them at least has to stay. Alone, none can be out of reach.
    const auto is_barred = [&](const Member* worker) { return IsBarred(*worker); };
    const auto alone = std::ranges::find_if(pick.members, [&](const Member* holder) {
      return Cover(scene, {&holder, 1});
    });
    if (std::ranges::any_of(pick.members, is_barred) && alone != pick.members.end()) {
      pick.members = {*alone};
    } else if (std::ranges::any_of(pick.members, is_barred)) {
      split_since_ = std::min(split_since, now);
      const Duration patience = scene.members.timeouts().stuck;
      pick.is_split = now - split_since_ > patience;
      // The next generation's first group must form without it.
      for (auto& [instance, until] : barred_until_) until = pick.is_split ? now + patience : until;
    }
  }
  pick.donors = pick.members.size();
  // Newcomers would wait for ever for the state of a donor that they cannot reach.
  if (pick.donors == 1 && IsBarred(*pick.members[0])) return pick;

  std::set<const Member*> picked(pick.members.begin(), pick.members.end());
  const auto maybe_add = [&](const Member* worker) {
    if (worker != nullptr && worker->generation == scene.generation && is_fit(worker) &&
        !scene.members.IsSilent(*worker) && picked.insert(worker).second) {
      pick.members.push_back(worker);
    }
  };
  for (const pb::WorkerGroup::Member& member : scene.announced.members()) {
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

// A new coordinator gives a running group's members time to dial it.
bool GroupPicker::AwaitsReturn(const Scene& scene) {
  const auto may_return = [&](const pb::WorkerGroup::Member& member) {
    return member.index() < scene.replicas && scene.members.Worker(member.index()) == nullptr;
  };
  return scene.members.MayYetDial() && std::ranges::any_of(scene.opened.members(), may_return);
}

// Of two that cannot reach each other, either may be at fault. So bar whoever is named most.
// But if one is gone, silent or busy, that explains it, and the other may be the last worker left.
void GroupPicker::BarUnreachable(const Scene& scene, Time now) {
  std::erase_if(barred_until_, [&](const auto& entry) { return entry.second <= now; });
  const pb::WorkerGroup& group = scene.announced;
  const auto is_prompt = [&](const Member* member) {
    return member != nullptr && !scene.members.IsBusy(*member);
  };
  std::vector<uint32_t> blame(group.members_size());
  uint64_t step = 0;
  for (int rank = 0; rank < group.members_size(); ++rank) {
    const Member* member = Answering(scene.members, group.members(rank));
    if (!is_prompt(member) || member->report.group_status().group() != group.number()) continue;
    step = std::max(step, member->report.step());
    for (const uint32_t other : member->report.group_status().unreached()) {
      if (other >= blame.size()) continue;
      if (!is_prompt(Answering(scene.members, group.members(static_cast<int>(other))))) continue;
      ++blame[rank];
      ++blame[other];
    }
  }
  const auto worst = std::max_element(blame.rbegin(), blame.rend());
  if (worst == blame.rend() || *worst == 0) return;
  const uint64_t instance = group.members(static_cast<int>(blame.rend() - worst - 1)).instance();
  // Each return changes the group, and a long step must fit between two of them.
  if (std::exchange(barred_at_step_, step) != step) bars_ = 0;
  if (bars_ == 0 || !barred_until_.contains(instance)) ++bars_;
  Time& until = barred_until_[instance];
  until = std::max(until, now + bars_ * scene.members.timeouts().exclusion);
}

}  // namespace paceline
