#include "core/membership/prober.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/membership/group_picker.h"

namespace paceline {
namespace {

// No more than this counts between two looks, since answers may be waiting for a late one.
constexpr Duration kTick = std::chrono::milliseconds(15);
constexpr int kTimesTheSlowest = 4;
// A group's first step includes the change, so it takes another to learn the pace.
constexpr uint64_t kStepsToTime = 2;

}  // namespace

Time Prober::Advance(const pb::WorkerGroup& group, Step committed) {
  const Time now = env_.Now();
  waited_ += std::min(now - std::exchange(looked_, now), kTick);
  if (now > slowest_at_ + members_.timeouts().exclusion) slowest_ = {};
  for (auto probe = probes_.begin(); probe != probes_.end();) {
    probe = Settle(*probe) ? probes_.erase(probe) : probe + 1;
  }
  Schedule(group, committed);
  const auto is_round_over = [&] { return std::ranges::all_of(probes_, &Probe::is_overdue); };
  if (is_round_over() && now >= series_.next) BeginRound(group);
  return is_round_over() ? series_.next : now + kTick;
}

void Prober::Schedule(const pb::WorkerGroup& group, Step committed) {
  const Duration gap = members_.timeouts().probe;
  if (group.number() != group_) {
    group_ = group.number();
    late_step_ = {};
    series_ = {};
    // Without donors the job is starting, and nothing is known of how busy its machines are.
    if (group.donors() > 0) series_ = {Step{committed + kStepsToTime}, env_.Now() + gap, gap};
  }
  for (int rank = 0; rank < std::min(group.members_size(), kTimingMembers); ++rank) {
    const Member* member = Find(members_, group.members(rank));
    if (member == nullptr || !group.open()) continue;
    const pb::GroupStatus& status = member->report.group_status();
    if (status.group() != group_ || status.late_step() <= late_step_) continue;
    late_step_ = Step{status.late_step()};
    series_ = {late_step_, env_.Now(), gap};
  }
  if (committed >= series_.until) series_ = {};
}

void Prober::BeginRound(const pb::WorkerGroup& group) {
  // From then on, heartbeats tell nearly as soon.
  const bool is_last = series_.gap > members_.timeouts().heartbeat;
  series_.next = is_last ? kNever : env_.Now() + series_.gap;
  series_.gap *= 2;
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
  const auto known = allowances_.find(probe.member.instance());
  const Duration allowed = known == allowances_.end() ? Duration() : known->second;
  if (member->heard <= probe.sent) {
    const Duration patience = std::max({timeouts.probe, kTimesTheSlowest * slowest_, allowed});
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
  // One that is known to pause says nothing of how busy the others' machines are.
  if (took >= slowest_ && allowed == Duration()) {
    slowest_ = took;
    slowest_at_ = env_.Now();
  }
  return true;
}

}  // namespace paceline
