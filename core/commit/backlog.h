// The ledger's lines for steps that are committed, but not yet on the coordinator's disk. Keeping
// them is what lets steps go on while the coordinator is away.
#pragma once

#include <deque>

#include "core/runtime/dialer.h"

namespace paceline {

class Backlog {
 public:
  void Add(pb::StepRecord record);
  void DropThrough(Step step);
  // Sends what is new on this link, in batches, and returns when to call again.
  Time Flush(Dialer& coordinator, Fence fence, Time now);

  [[nodiscard]] bool full() const;

 private:
  std::deque<pb::StepRecord> records_;
  LinkId link_ = LinkId::kNone;
  size_t sent_ = 0;
  size_t contributions_ = 0;
  Time next_flush_{};
};

}  // namespace paceline
