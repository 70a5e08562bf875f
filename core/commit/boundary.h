// Tells a step leader when a checkpoint can be ordered, or the steps be paused.
//
// That is after any step, unless the trainers are replicas: see core/state/replicas.h. Then the
// leader goes by the members that save their state: the first, or all if the model is resident.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "core/base/types.h"
#include "proto/protocol.pb.h"

namespace paceline {

class Boundary {
 public:
  explicit Boundary(const pb::Declaration& declaration)
      : resident_(declaration.resident()), savers_(declaration.replicated() ? 1 : 0) {}

  // For the open step, from the member of that rank.
  void OnVote(size_t rank, const pb::Vote& vote) {
    if (rank < savers_.size()) savers_[rank] = {vote.position(), Step{vote.snapshot_step()}};
  }
  void OnDealt() { dealt_ = true; }
  void OnNewGroup(size_t members) {
    if (!savers_.empty()) savers_.assign(resident_ ? std::max<size_t>(members, 1) : 1, {});
  }
  void OnCommitted() {
    std::ranges::fill(savers_, Saver());
    dealt_ = false;
  }

  // Whether the state after the last step can be saved.
  [[nodiscard]] bool reached() const {
    return std::ranges::all_of(savers_, [&](const Saver& each) {
      return each.position == pb::POSITION_SAVED ||
             (each.position == pb::POSITION_BETWEEN_STEPS && !dealt_);
    });
  }
  // Whether that may yet turn out so, if nothing is dealt.
  [[nodiscard]] bool pending() const {
    return !dealt_ && std::ranges::count(savers_, pb::POSITION_UNKNOWN, &Saver::position) > 0;
  }
  // Whether one of those members has gone past the snapshot that was ordered, without taking it.
  [[nodiscard]] bool HasMissed(const pb::Decision& decision) const {
    return decision.snapshot_step() < decision.step() &&
           std::ranges::any_of(savers_, [&](const Saver& each) {
             return each.position != pb::POSITION_UNKNOWN &&
                    each.snapshot < decision.snapshot_step();
           });
  }

 private:
  struct Saver {
    pb::Position position = pb::POSITION_UNKNOWN;
    Step snapshot{};
  };

  bool resident_;
  std::vector<Saver> savers_;  // By rank.
  bool dealt_ = false;
};

}  // namespace paceline
