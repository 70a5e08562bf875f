// Tells the step leader which trainers a worker offers, and how far each is.
//
// The leader acts at once on a trainer that is idle, new or gone. That the others have begun their
// work is only sent if no such news follows soon.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <utility>

#include "core/runtime/dialer.h"

namespace paceline {

class RosterSender {
 public:
  explicit RosterSender(Environment& env) : env_(env) {}

  // Call on every turn. Returns when to call again.
  Time Send(pb::Roster roster, Fence fence, Dialer& leader) {
    const auto is_same = [](const Entry& one, const Entry& other) {
      return Standing(one) == Standing(other) && Progress(one) == Progress(other);
    };
    const auto can_wait = [&](const Entry& now, const Entry& told) {
      return Standing(now) == Standing(told) && (now.left() > 0 || is_same(now, told));
    };
    const std::pair to(leader.link(), fence);
    if (std::exchange(to_, to) == to) {
      if (std::ranges::equal(roster.trainers(), told_.trainers(), is_same)) return due_ = kNever;
      due_ = std::min(due_, env_.Now() + kTimeToBunch);
      if (env_.Now() < due_ && std::ranges::equal(roster.trainers(), told_.trainers(), can_wait)) {
        return due_;
      }
    }
    roster.set_sequence(told_.sequence() + 1);
    pb::Message message = fence.Stamp();
    *message.mutable_roster() = roster;
    leader.Send(message);
    told_ = std::move(roster);
    return due_ = kNever;
  }

 private:
  using Entry = pb::Roster::Trainer;

  static std::tuple<uint32_t, uint32_t, bool, uint64_t> Standing(const Entry& entry) {
    return {entry.index(), entry.life(), entry.has_pushed(), entry.pushed()};
  }
  static std::tuple<uint64_t, uint32_t, uint64_t, bool> Progress(const Entry& entry) {
    return {entry.assignment(), entry.left(), entry.pace_nanoseconds(), entry.unproven()};
  }

  Environment& env_;
  std::pair<LinkId, Fence> to_;
  pb::Roster told_;
  Time due_ = kNever;
};

}  // namespace paceline
