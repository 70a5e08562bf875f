// Picks the workers that should all-reduce together. Every member is needed for every step, so
// whoever is gone, silent, lagging or out of reach is left out, for as long as someone else has the
// state. It comes back by copying that. The last to have some of the state is waited for until it
// is gone.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "core/base/range_set.h"
#include "core/membership/members.h"

namespace paceline {

class GroupPicker {
 public:
  struct Scene {
    const Members& members;
    Generation generation;
    uint32_t replicas;
    const pb::WorkerGroup& opened;     // The last that was recorded in this generation.
    const pb::WorkerGroup& announced;  // The same, or a later one.
    uint64_t chief = 0;                // Its worker's instance.
  };
  struct Pick {
    std::vector<const Member*> members;
    uint32_t donors = 0;
    // They have long been out of each other's reach, and none has all the state.
    bool is_split = false;
  };

  // The workers that answer and have the state of the opened group, by their rank in it.
  static std::vector<const Member*> Holders(const Scene& scene);

  // The floats that one of those holds, at the least, if the state is divisible.
  static RangeSet HeldBy(const Scene& scene, const Member& holder);
  // Whether some of those have all the state among them.
  static bool Cover(const Scene& scene, std::span<const Member* const> holders);
  // A worker that does not answer, but may well have that state. Null if there is none.
  static const pb::WorkerGroup::Member* AbsentHolder(const Scene& scene);

  // Nobody, if the announced group is to stay for now.
  Pick Choose(const Scene& scene, bool may_grow, Time now);
  // It has lately been out of some member's reach, and is left out for a while.
  [[nodiscard]] bool IsBarred(const Member& worker) const {
    return barred_until_.contains(worker.report.instance());
  }

 private:
  [[nodiscard]] static bool AwaitsReturn(const Scene& scene);
  void BarUnreachable(const Scene& scene, Time now);

  std::map<uint64_t, Time> barred_until_;  // By instance.
  uint64_t barred_at_step_ = 0;
  int bars_ = 0;  // Since the group came to that step.
  Time split_since_ = kNever;
};

// That member of a group, if it is connected.
const Member* Find(const Members& members, const pb::WorkerGroup::Member& member);

}  // namespace paceline
