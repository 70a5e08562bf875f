// The site of a job whose trainers are *replicas*. Each follows every step, and does with its mean
// gradient whatever its program likes, by itself or by calls on the holders. They stay alike
// because they run the same program on the same sums, which checksums confirm.
//
// A program may make several passes in a step of its own, each of which is a step of the job. Only
// between its own steps is all that it needs in a state that can be saved. So that is where
// checkpoints are taken and where newcomers join.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "core/state/optimizer_site.h"

namespace paceline {

class Replicas final : public OptimizerSite {
 public:
  // Where one trainer's program is.
  struct Whereabouts {
    bool between_steps = false;  // And it has been given nothing to do since.
    bool at_loop_end = false;
    bool in_loop = false;  // Of the job's open step.
  };

  // As in OptimizerSite::Make().
  Replicas(Environment& env, const pb::Plan& plan, Slice buffer, Slice state);

  void SetPrepared(bool prepared) override;
  void Apply(const pb::Task& task) override;
  [[nodiscard]] bool settled() const override;
  std::optional<Slice> State() override;
  [[nodiscard]] std::optional<Slice> StateAtHand() const override { return saved_; }
  [[nodiscard]] bool has_work() const override {
    return !settled() || NeedsSave() || late_save_.uncaptured();
  }
  [[nodiscard]] pb::Position position() const override;
  [[nodiscard]] bool MayPrepare() const override;

  bool Watch(size_t local_rank, LinkId process) override;
  [[nodiscard]] bool IsLost() const override;
  [[nodiscard]] bool complete() const override;
  std::optional<OptimizerTask> TakeTask(size_t local_rank) override;
  void OnTaskDone(size_t local_rank, const Slice& saved_state) override;

  void Observe(size_t local_rank, Whereabouts at) { replicas_[local_rank].at = at; }
  // Has each replica checksum its state, if it gets between two steps before the next is applied.
  void WantChecksums() { wants_checksums_ = true; }
  [[nodiscard]] bool HasState(size_t local_rank) const { return replicas_[local_rank].has_state; }
  // It has yet to finish what follows the last step.
  [[nodiscard]] bool IsUpdating(size_t local_rank) const {
    return replicas_[local_rank].update.has_value();
  }
  // For how long a committed step has been waiting for that trainer to finish other work.
  [[nodiscard]] Duration Behind(size_t local_rank) const;

 private:
  struct Replica {
    LinkId process = LinkId::kNone;
    Whereabouts at;
    bool has_state = false;          // Apart from `update`.
    std::optional<pb::Task> update;  // That it has yet to make, or is making.
    std::optional<pb::Task::Kind> running;
    // Whether its checksums after the last step were those of a loop's end, if it has made any.
    std::optional<bool> checked;
    bool orphaned = false;  // A process before it had the state.
  };

  [[nodiscard]] bool Runs(pb::Task::Kind kind) const;
  [[nodiscard]] bool AwaitsState(const Replica& replica) const;
  [[nodiscard]] bool NeedsSave() const;

  Environment& env_;
  bool on_devices_;
  Slice buffer_;
  std::vector<Replica> replicas_;
  bool prepared_ = false;

  // Of the last step.
  Time applied_{};
  std::optional<Slice> saved_;
  bool wants_state_ = false;
  bool wants_checksums_ = false;
};

}  // namespace paceline
