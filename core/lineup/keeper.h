// Knows where the state of a trainer's own optimizer is, and what that trainer has to do next.
//
// The worker's first trainer runs the optimizer for all of them, on their shared weights. The state
// lives in its process, and here only from when it was saved or copied until the next update. If
// that process ends in between, the worker's replica is lost.
#pragma once

#include <optional>
#include <set>

#include "core/node/node.h"

namespace paceline {

inline bool IsChore(const pb::Task& task) {
  return task.kind() == pb::Task::KIND_APPLY || task.kind() == pb::Task::KIND_SAVE ||
         task.kind() == pb::Task::KIND_LOAD;
}

class Keeper {
 public:
  struct Chore {
    pb::Task task;
    Slice payload;
  };

  // Empty state is that of an optimizer that has made no update.
  Keeper(Environment& env, Slice workbench, Slice state);

  // Needs settled().
  void Apply(pb::Task task);
  // The weights have had every update that was asked for.
  [[nodiscard]] bool settled() const { return !apply_; }
  // After those updates. If it is not at hand, the trainer is asked for it.
  std::optional<Slice> State();

  // `process` is the link to the trainer, or none while that does not run.
  [[nodiscard]] bool IsLost(LinkId process) const { return !saved_ && holder_ != process; }
  // For an idle trainer, which must then do it.
  std::optional<Chore> TakeChore(LinkId process);
  void OnChoreDone(LinkId process, const Slice& state);

  // Whether there has been work for much longer than the trainer usually needs to get to it.
  [[nodiscard]] bool IsLagging(Duration pace) const;

 private:
  [[nodiscard]] bool has_work() const { return apply_ || (wanted_ && !saved_); }

  Environment& env_;
  Slice workbench_;
  std::optional<Slice> saved_;
  LinkId holder_ = LinkId::kNone;
  std::optional<pb::Task> apply_;
  bool wanted_ = false;

  std::optional<pb::Task::Kind> in_hand_;
  Time given_{};
  std::set<pb::Task::Kind> timed_;  // Until one has been, nobody knows how long it may take.
  Duration longest_{};
  Time waiting_since_{};
};

}  // namespace paceline
