// Picks the workers that should all-reduce together. Every member is needed for every step, so
// whoever is gone, silent, lagging or out of reach is left out, for as long as someone else has the
// state. It comes back by copying that.
#pragma once

#include <map>
#include <vector>

#include "core/coordinator/members.h"

namespace paceline {

class LineupPicker {
 public:
  struct Scene {
    const Members& members;
    Generation generation;
    uint32_t replicas;
    const pb::Lineup& opened;     // The last that was, in this generation.
    const pb::Lineup& announced;  // The same, or a later one.
    uint64_t chief = 0;           // Its worker's instance.
  };
  struct Pick {
    std::vector<const Member*> members;
    uint32_t donors = 0;
  };

  explicit LineupPicker(Time start) : start_(start) {}

  // The workers that answer and have the state of the opened lineup, by their rank in it.
  static std::vector<const Member*> Holders(const Scene& scene);

  // Nobody, if the announced lineup is to stay for now.
  Pick Choose(const Scene& scene, bool may_grow, Time now);

 private:
  [[nodiscard]] bool AwaitsReturn(const Scene& scene, Time now) const;
  void BarUnreachable(const Scene& scene, Time now);

  Time start_;
  std::map<uint64_t, Time> barred_until_;  // By instance.
};

// That member of a lineup, if it is connected.
const Member* Find(const Members& members, const pb::Lineup::Member& member);

}  // namespace paceline
