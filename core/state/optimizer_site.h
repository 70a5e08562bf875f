// Where a holder's optimizer runs, and so where that optimizer's state is.
//
//   in the holder          Paceline's own kernels, in Shard::Apply(). No trainer takes part.
//   in the first trainer   A script's optimizer, in place on the weights that all trainers map.
//   on devices             In every trainer, on its own weights, which count as part of the state.
//   in replicas            The same, in programs that take the steps themselves: see replicas.h.
//
// State that lives in trainers is known here only from when it was saved or copied until the next
// update. If those trainers all end in between, the holder's state is lost. A checkpoint of a
// resident model does not need all of it here: see late_save.h.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "core/runtime/node.h"
#include "core/state/late_save.h"

namespace paceline {

// Work that keeps a trainer's optimizer in step, and is no micro-batch.
struct OptimizerTask {
  pb::Task task;
  Slice payload;
};

inline bool IsCollective(const pb::Task& task) {
  return task.kind() == pb::Task::KIND_MEET || task.kind() == pb::Task::KIND_REDUCE;
}
inline bool IsOptimizerTask(const pb::Task& task) {
  return task.kind() == pb::Task::KIND_APPLY || task.kind() == pb::Task::KIND_SAVE ||
         task.kind() == pb::Task::KIND_LOAD || task.kind() == pb::Task::KIND_CHECKSUM ||
         IsCollective(task);
}

// How long a trainer that takes `pace` for a micro-batch may keep the others waiting.
inline Duration TimeToCatchUp(Duration pace, const Timeouts& timeouts) {
  return std::max(timeouts.stall, 3 * pace);
}

// The base class is the site in the holder: it has no trainers, and never any work.
class OptimizerSite {
 public:
  // For a holder in a worker. `buffer` is its shard's. Empty `state` is that of an optimizer that
  // has made no update.
  static std::unique_ptr<OptimizerSite> Make(Environment& env, const pb::Plan& plan, Slice buffer,
                                             Slice state);
  virtual ~OptimizerSite() = default;

  // The holder has the open step's sum, or has let go of it.
  virtual void SetPrepared(bool /*prepared*/) {}
  // Takes what Shard::Apply() has left of a step. Needs settled().
  virtual void Apply(const pb::Task& /*task*/) {}
  // The weights, wherever a trainer would read them, have had every update that was asked for.
  [[nodiscard]] virtual bool settled() const { return true; }
  // The state outside the shard, after those updates. If it is not at hand, a trainer is asked.
  virtual std::optional<Slice> State() { return Slice(); }
  // The same, but nobody is asked. Needs settled().
  [[nodiscard]] virtual std::optional<Slice> StateAtHand() const { return Slice(); }
  // For a resident model, as in LateSave.
  virtual bool Capture(Step step, std::string share) {
    return late_save_.Capture(step, std::move(share));
  }
  LateSave& late_save() { return late_save_; }
  [[nodiscard]] virtual bool has_work() const { return false; }
  // State() yields nothing within a step of the trainers' own.
  [[nodiscard]] virtual pb::Position position() const { return pb::POSITION_SAVED; }
  // Whether the holder may go on to have the open step's sum.
  [[nodiscard]] virtual bool MayPrepare() const { return true; }

  // The methods below concern trainers, by their local rank.

  // `process` is the link to that trainer, or none while it does not run. Returns true if it takes
  // the place of one that held gradients on its device.
  virtual bool Watch(size_t /*local_rank*/, LinkId /*process*/) { return false; }
  [[nodiscard]] virtual bool IsLost() const { return false; }
  // Every trainer of the site runs, and has the present weights.
  [[nodiscard]] virtual bool complete() const { return true; }
  // For an idle trainer, which must then do the task.
  virtual std::optional<OptimizerTask> TakeTask(size_t /*local_rank*/) { return std::nullopt; }
  // A save that yields no state has captured a share.
  virtual void OnTaskDone(size_t /*local_rank*/, const Slice& /*saved_state*/) {}
  // Whether there has been work for much longer than the trainers usually need to get to it.
  [[nodiscard]] virtual bool IsLagging(Duration /*pace*/) const { return false; }

 protected:
  LateSave late_save_;
};

}  // namespace paceline
