// Finds a frozen member of the group long before its heartbeats would.
//
// Every step needs every member. So when one of them finds a step late, the coordinator *probes*
// them all, and each reports at once. One that does not is taken for silent until it is heard from.
//
// A busy machine must not look like a frozen one. So the time to answer is several times what the
// others have lately needed, it does not pass while the coordinator itself is held up, and a member
// that answers a little too late, or too late again, gets more of it for good.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "core/membership/members.h"

namespace paceline {

// So many of a group's first members time its steps, so that one is left if any one freezes.
inline constexpr int kTimingMembers = 2;

class Prober {
 public:
  Prober(Environment& env, Members& members) : env_(env), members_(members) {}

  // Returns when to call again.
  Time Advance(const pb::WorkerGroup& group);

 private:
  struct Probe {
    pb::WorkerGroup::Member member;
    Time sent{};
    bool is_overdue = false;
  };

  void MaybeBegin(const pb::WorkerGroup& group);
  // Returns whether there is no more to learn from it.
  bool Settle(Probe& probe);

  Environment& env_;
  Members& members_;
  std::pair<uint64_t, uint64_t> probed_;  // The group and the step of the last round.
  std::vector<Probe> probes_;             // That have had no answer.

  // Of the last round.
  bool has_answers_ = false;
  Time looked_{};
  Duration waited_{};

  Duration slowest_{};  // Of the recent answers that came in time.
  Time slowest_at_{};
  std::map<uint64_t, Duration> allowances_;  // By instance.
};

}  // namespace paceline
