// Finds a frozen member of the group long before its heartbeats would.
//
// Every step needs every member. So when one of them finds a step late, the coordinator *probes*
// them all, and each reports at once. One that does not is taken for silent until it is heard from.
// It may freeze after it has answered, so a few more rounds follow while the step stays late. So do
// they after a change of group, when no member knows yet how long a step takes.
//
// A busy machine must not look like a frozen one. So the time to answer is several times what the
// others have lately needed, it does not pass while the coordinator itself is held up, and a member
// that answers a little too late, or too late again, gets more of it for good.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "core/membership/members.h"

namespace paceline {

// So many of a group's first members time its steps, so that one is left if any one freezes.
inline constexpr int kTimingMembers = 2;

class Prober {
 public:
  Prober(Environment& env, Members& members) : env_(env), members_(members) {}

  // Returns when to call again.
  Time Advance(const pb::WorkerGroup& group, Step committed);

 private:
  struct Probe {
    pb::WorkerGroup::Member member;
    Time sent{};
    bool is_overdue = false;
  };

  // Rounds that are ever further apart, until a step has committed.
  struct Series {
    Step until{};
    Time next = kNever;
    Duration gap{};
  };

  void Schedule(const pb::WorkerGroup& group, Step committed);
  void BeginRound(const pb::WorkerGroup& group);
  // Returns whether there is no more to learn from it.
  bool Settle(Probe& probe);

  Environment& env_;
  Members& members_;
  uint64_t group_ = 0;
  Step late_step_{};  // The latest of that group.
  Series series_;
  std::vector<Probe> probes_;  // That have had no answer.

  // Of the last round.
  bool has_answers_ = false;
  Time looked_{};
  Duration waited_{};

  Duration slowest_{};  // Of the recent answers that came in time.
  Time slowest_at_{};
  std::map<uint64_t, Duration> allowances_;  // By instance.
};

}  // namespace paceline
