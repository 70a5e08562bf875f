#include "core/membership/prober.h"

#include <algorithm>
#include <chrono>

#include "core/membership/group_picker.h"

namespace paceline {
namespace {

// No more than this counts between two looks, since answers may be waiting for a late one.
constexpr Duration kTick = std::chrono::milliseconds(15);
constexpr int kTimesTheSlowest = 4;

}  // namespace

Time Prober::Advance(const pb::WorkerGroup& group) {
  const Time now = env_.Now();
  waited_ += std::min(now - std::exchange(looked_, now), kTick);
  if (now > slowest_at_ + members_.timeouts().exclusion) slowest_ = {};
  for (auto probe = probes_.begin(); probe != probes_.end();) {
    probe = Settle(*probe) ? probes_.erase(probe) : probe + 1;
  }
  if (std::ranges::all_of(probes_, &Probe::is_overdue)) MaybeBegin(group);
  return std::ranges::all_of(probes_, &Probe::is_overdue) ? kNever : now + kTick;
}

void Prober::MaybeBegin(const pb::WorkerGroup& group) {
  if (!group.open()) return;
  std::pair<uint64_t, uint64_t> late(group.number(), 0);
  for (int rank = 0; rank < std::min(group.members_size(), kTimingMembers); ++rank) {
    const Member* member = Find(members_, group.members(rank));
    if (member == nullptr || member->report.group_status().group() != group.number()) continue;
    late.second = std::max(late.second, member->report.group_status().late_step());
  }
  if (late.second == 0 || late <= probed_) return;

  probed_ = late;
  has_answers_ = false;
  waited_ = {};
  for (const pb::WorkerGroup::Member& entry : group.members()) {
    const Member* member = Find(members_, entry);
    if (member == nullptr || members_.IsSilent(*member)) continue;
    members_.Probe(*member);
    probes_.push_back({entry, env_.Now()});
  }
}

bool Prober::Settle(Probe& probe) {
  const Timeouts& timeouts = members_.timeouts();
  const Member* member = Find(members_, probe.member);
  if (member == nullptr) return true;
  if (member->heard <= probe.sent) {
    const auto allowance = allowances_.find(probe.member.instance());
    const Duration patience =
        std::max({timeouts.probe, kTimesTheSlowest * slowest_,
                  allowance == allowances_.end() ? Duration() : allowance->second});
    // If nobody answers, the fault is more likely the coordinator's.
    if (has_answers_ && waited_ > patience && !std::exchange(probe.is_overdue, true)) {
      members_.OnUnresponsive(*member);
    }
    return env_.Now() > probe.sent + timeouts.silence;
  }

  const Duration took = member->heard - probe.sent;
  if (probe.is_overdue) {
    // One long pause is a freeze, and says nothing of how quick the member is otherwise.
    const auto [allowance, is_first] = allowances_.try_emplace(probe.member.instance());
    if (!is_first || took < timeouts.heartbeat) allowance->second = 2 * took;
    return true;
  }
  has_answers_ = true;
  if (took >= slowest_) {
    slowest_ = took;
    slowest_at_ = env_.Now();
  }
  return true;
}

}  // namespace paceline
