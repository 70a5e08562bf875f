// How far one trainer's process has got through its stages: see core/model/agenda.h.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "core/model/agenda.h"
#include "core/model/logged.h"
#include "core/runtime/buffer.h"
#include "proto/protocol.pb.h"

namespace paceline {

class Program {
 public:
  // A trainer counts its own steps, of which that many make one of the job's.
  explicit Program(uint64_t round_length = 1, bool is_replica = false)
      : round_length_(round_length), is_replica_(is_replica), has_state_(!is_replica) {}

  // Each fails with the reason to turn the trainer away.
  absl::Status Announce(const pb::Stage& stage);
  void Log(const Logged& results);
  // Needs stage(), and compares it with the job's.
  absl::Status Check(const pb::Stage& recorded);

  // Needs stage(), which is over as `recorded` says.
  void Proceed(const pb::Stage& recorded, bool chief);
  // A replica has been given a task, or has handed one back.
  void OnTask(const pb::Task& task);
  void OnOutcome(const pb::Task& task, const pb::Outcome& outcome);
  void SetFinalWeights(uint64_t name, Slice weights);
  // It is at the job's present step, and no longer replays what is over.
  void OnCaughtUp() { caught_up_ = true; }
  // For a process that lives on, since it has seen no weights. The job may have forgotten its
  // stage, and may be at any step.
  void OnRollback() { checked_ = caught_up_ = false; }

  // The stage that it has announced and is not past yet, or null.
  [[nodiscard]] const pb::Stage* stage() const { return stage_ ? &*stage_ : nullptr; }
  // Whether the step is one of its present loop, and that loop is the job's.
  [[nodiscard]] bool IsInLoop(Step step) const;
  // How many stages it is past.
  [[nodiscard]] int passed() const { return passed_; }
  [[nodiscard]] bool has_passed_a_loop() const { return step_ > 0; }
  [[nodiscard]] bool caught_up() const { return caught_up_; }
  // It has been the chief ever since its last step.
  [[nodiscard]] bool was_chief() const { return chief_; }
  // False for a replica until it has loaded the job's state.
  [[nodiscard]] bool has_state() const { return has_state_; }
  [[nodiscard]] bool between_steps() const { return between_steps_; }
  [[nodiscard]] bool has_closed_loop() const { return stage_ && IsClosed(*stage_); }
  // Null unless it has left weights of that name.
  [[nodiscard]] const Slice* FinalWeights(uint64_t name) const {
    return name != 0 && name == final_weights_.first ? &final_weights_.second : nullptr;
  }
  // The stage that its exit stands for.
  [[nodiscard]] pb::Stage End() const;

 private:
  uint64_t round_length_;
  bool is_replica_;
  bool has_state_;
  bool between_steps_ = false;
  std::optional<pb::Stage> stage_;
  bool checked_ = false;
  int passed_ = 0;
  Step step_{};
  Step local_step_{};
  bool caught_up_ = false;
  bool chief_ = false;
  Logged logged_;
  std::pair<uint64_t, Slice> final_weights_;
};

}  // namespace paceline
