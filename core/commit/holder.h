// A holder's side of the commit protocol, the same in a server and in a worker.
//
// A holder is *prepared* once it could apply the open step with nobody's help. It then keeps that
// step's sum until it knows the leader's decision, whatever becomes of the leader or the group. On
// the decision it applies the step, after it has taken any snapshot that it owes of the last one.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/checkpoint/snapshotter.h"
#include "core/commit/backlog.h"
#include "core/membership/chunk_map.h"
#include "core/state/optimizer_site.h"
#include "core/state/shard.h"

namespace paceline {

class Holder {
 public:
  // Adds a committed step's lines to the ledger's backlog.
  using Recorder = std::function<void(const pb::Decision&, Backlog&)>;

  // It is empty, and has to be loaded with the state after `start`. For `first_weights` see Shard.
  Holder(Environment& env, const pb::Plan& plan, const Share& share, pb::Decision start,
         Step checkpoint, const Slice& first_weights = {});
  void OnLoaded(const pb::Plan& plan, Slice own_state);
  [[nodiscard]] bool loaded() const { return loaded_; }
  // Goes on in that open group, as the holder that `self` describes.
  void Join(const pb::WorkerGroup& group, const HolderSpec& self);
  // For a newcomer that is to get the flat arrays from other holders, while steps go on.
  void StartBehind();
  // Until it is past that, it does not even try to keep its weights fresh.
  [[nodiscard]] bool behind() const { return behind_; }
  void OnCaughtUp() { behind_ = false; }

  // Forgets the open step's gradients, and from now on accumulates that chunk. Needs an idle shard.
  void RestartStep(const Stripes& chunk);
  void Prepare(Update update, Recorder record);
  // Ignores a decision that is old, or that commits a step for which it is not prepared.
  void RecordDecision(const pb::Decision& decision);
  [[nodiscard]] const pb::Decision& decision() const { return decision_; }
  [[nodiscard]] bool prepared() const { return prepared_.has_value(); }

  // Gets on with a snapshot or, if it `may_apply`, with a committed step. Needs loaded().
  void Advance(bool may_apply = true);
  // Whether to call Advance() again at once. A snapshot waits for that call, so that the new
  // weights go out first.
  [[nodiscard]] bool has_work() const { return has_work_; }
  // The step of what it holds, unless it is loading or between two.
  [[nodiscard]] std::optional<Step> step() const;

  // Where its trainers are after the last decision.
  [[nodiscard]] pb::Position position() const {
    return step() == Step{decision_.step()} ? optimizer_->position() : pb::POSITION_UNKNOWN;
  }
  // Of several holders of the same trainers' state, only one does, unless that is resident.
  [[nodiscard]] bool saves_trainers() const { return snapshotter_.scope().rest || on_devices(); }
  // Gets the memory ready if a snapshot is near. Returns true when it has just become ready.
  bool PrepareSnapshot() { return snapshotter_.Prepare(); }
  [[nodiscard]] bool HasCheckpointOf(Step step) const {
    return snapshotter_.durable().checkpoint_step() >= step;
  }

  Shard& shard() { return shard_; }
  [[nodiscard]] const Shard& shard() const { return shard_; }
  Snapshotter& snapshotter() { return snapshotter_; }
  [[nodiscard]] const Snapshotter& snapshotter() const { return snapshotter_; }
  // Empty unless its share may lead.
  Backlog& backlog() { return backlog_; }
  [[nodiscard]] OptimizerSite& optimizer() const { return *optimizer_; }

 private:
  // Returns false until the shard is at a step of which it owes no snapshot.
  bool TakeSnapshot();
  // Completes the snapshot that awaits a trainer's share, or gives it up with that trainer.
  void FollowLateSave();
  [[nodiscard]] bool on_devices() const {
    return shard_.declaration().resident() && shard_.share().in_worker;
  }
  // Returns what is left of that for a replica to load.
  Slice TakeOwnStates(const Slice& loaded);
  void DropPrepared();

  Environment& env_;
  Shard shard_;
  Snapshotter snapshotter_;
  Backlog backlog_;
  std::unique_ptr<OptimizerSite> optimizer_ = std::make_unique<OptimizerSite>();
  bool loaded_ = false;
  bool behind_ = false;
  bool has_work_ = false;

  pb::Decision decision_;
  std::optional<Update> prepared_;
  Recorder record_;
};

}  // namespace paceline
