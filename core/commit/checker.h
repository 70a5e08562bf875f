// A step leader's checks: decides what to check of a step whose sum every holder has, and whether
// the step may then be committed. docs/checking.md has the rules.
//
// A micro-batch that has a fingerprint is computed again. Trainers are asked for one in a checked
// step and until they have passed a check, and give one unasked if a micro-batch has changed them.
// A step with a mismatch is never committed. The coordinator judges that.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/commit/recomputation.h"
#include "core/state/accumulator.h"

namespace paceline {

class Checker {
 public:
  // A holder's vote on the open step.
  struct Vote {
    std::string_view name;
    const pb::Ready* ready = nullptr;
    const pb::StateChecksums* state = nullptr;  // Null until it has compared.
  };
  // The open step, with every holder ready.
  struct Scene {
    Step step{};
    const Accumulator& accumulator;  // Of the leader's own holder.
    std::span<const Vote> votes;
    double norm = 0;
    double usual_norm = 0;
    const Dispatcher& dispatcher;
    Time now{};
  };

  void FollowPlan(const pb::Plan& plan, Step open_step);
  void OnTrainer(TrainerId id, bool unproven);
  void OnTrainerGone(TrainerId id) { OnTrainer(id, /*unproven=*/false); }
  // Says whether its micro-batches are to have fingerprints.
  void Annotate(TrainerId id, pb::Assignment& assignment) const;

  // Whether the step may be committed. If not, the caller is to deal out Deal()'s orders.
  bool Passes(const Scene& scene);
  std::vector<Recomputation::Order> Deal(const Dispatcher& dispatcher, Time now);
  void OnRecomputed(const pb::Recomputed& recomputed);
  // Ends the step, and adds what was checked of it.
  void OnCommitted(const Accumulator& accumulator, pb::Decision& decision);
  // The step is being taken again, by another group.
  void Abandon() { recomputation_.reset(); }

  [[nodiscard]] bool under_way() const { return recomputation_.has_value(); }
  // These need under_way().
  [[nodiscard]] Time NextDeal(Time now) const { return recomputation_->NextDeal(now); }
  [[nodiscard]] std::string Awaited() const;

  // The holders are to vote again, with checksums of their state.
  [[nodiscard]] bool wants_state() const { return wants_state_; }
  [[nodiscard]] const std::optional<pb::Mismatch>& mismatch() const { return mismatch_; }

 private:
  void Begin(const Scene& scene);
  // Disputes the step unless its micro-batches, as computed again, could add up to its norm.
  void ExplainJump(const Scene& scene);
  [[nodiscard]] std::optional<pb::Mismatch> CompareHolders(const Scene& scene) const;
  [[nodiscard]] pb::Mismatch DescribeDispute() const;
  [[nodiscard]] pb::Mismatch::Witness WitnessOf(uint32_t trainer, uint64_t age) const;

  // From the plan.
  bool is_on_ = false;
  bool is_checked_step_ = false;
  bool inexact_ = false;
  bool has_copies_ = false;  // Some chunk may have several holders.
  Recomputation::Setting setting_;

  std::set<TrainerId> unproven_;
  std::set<TrainerId> proven_;  // Whose workers have yet to acknowledge that.
  std::set<uint32_t> owing_;    // The trainers whose work has counted since the last whole check.

  // Of the open step.
  std::optional<Recomputation> recomputation_;
  bool wants_state_ = false;
  bool is_jump_ = false;  // That has yet to be explained.
  std::optional<pb::Mismatch> unexplained_;
  std::optional<pb::Mismatch> mismatch_;
};

}  // namespace paceline
