// Names the members that are slow, stuck or silent, from their heartbeats. The job does not act on
// this: the leader works around them by its own, much quicker, measure.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/membership/members.h"
#include "proto/insight.pb.h"

namespace paceline {

class Stragglers {
 public:
  // Returns who has begun or ceased to straggle since the last time.
  std::vector<pb::Event> Review(Members& members, Time now);
  [[nodiscard]] const std::map<std::string, pb::Straggler>& named() const { return named_; }

 private:
  // A worker's time of being slow, which short breaks do not end once it has been named.
  struct Spell {
    Time first{};
    Time last{};
    pb::Straggler straggler;
  };
  using Spells = std::map<uint64_t, Spell>;  // By instance.

  // `slow` is how it is at this moment.
  std::optional<pb::Straggler> Steady(uint64_t instance, std::optional<pb::Straggler> slow,
                                      Spells& earlier, Time now);

  std::map<std::string, pb::Straggler> named_;
  Spells spells_;
  Time next_review_{};
};

}  // namespace paceline
