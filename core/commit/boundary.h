// Tells a step leader when a checkpoint can be ordered, or the steps be paused.
//
// That is after any step, unless the trainers are replicas: see core/state/replicas.h. Then the
// leader goes by the group's first member, which is the one that saves their state.
#pragma once

#include "core/base/types.h"
#include "proto/protocol.pb.h"

namespace paceline {

class Boundary {
 public:
  explicit Boundary(const pb::Declaration& declaration) : replicated_(declaration.replicated()) {}

  // For the open step.
  void OnVote(const pb::Vote& vote) {
    position_ = vote.position();
    snapshot_ = Step{vote.snapshot_step()};
  }
  void OnDealt() { dealt_ = true; }
  void OnNewGroup() { position_ = pb::POSITION_UNKNOWN; }
  void OnCommitted() {
    position_ = pb::POSITION_UNKNOWN;
    dealt_ = false;
  }

  // Whether the state after the last step can be saved.
  [[nodiscard]] bool reached() const {
    return !replicated_ || position_ == pb::POSITION_SAVED ||
           (position_ == pb::POSITION_BETWEEN_STEPS && !dealt_);
  }
  // Whether that may yet turn out so, if nothing is dealt.
  [[nodiscard]] bool pending() const {
    return replicated_ && position_ == pb::POSITION_UNKNOWN && !dealt_;
  }
  // Whether the first member has gone past the snapshot that was ordered, without taking it.
  [[nodiscard]] bool HasMissed(const pb::Decision& decision) const {
    return position_ != pb::POSITION_UNKNOWN && snapshot_ < decision.snapshot_step() &&
           decision.snapshot_step() < decision.step();
  }

 private:
  bool replicated_;
  pb::Position position_ = pb::POSITION_UNKNOWN;
  Step snapshot_{};
  bool dealt_ = false;
};

}  // namespace paceline
