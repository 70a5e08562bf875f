// How far one trainer's process has got through its stages: see core/model/agenda.h.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "core/model/agenda.h"
#include "core/model/logged.h"

namespace paceline {

class Program {
 public:
  // A trainer counts its own steps, of which that many make one of the job's.
  explicit Program(uint64_t round_length = 1) : round_length_(round_length) {}

  // Each fails with the reason to turn the trainer away.
  absl::Status Announce(const pb::Stage& stage);
  void Log(const Logged& results);
  // Needs stage(), and compares it with the job's.
  absl::Status Check(const pb::Stage& recorded);

  // Needs stage(), which is over.
  void Proceed(bool chief);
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
  // The stage that its exit stands for.
  [[nodiscard]] pb::Stage End() const;

 private:
  uint64_t round_length_;
  std::optional<pb::Stage> stage_;
  bool checked_ = false;
  int passed_ = 0;
  Step step_{};
  Step local_step_{};
  bool caught_up_ = false;
  bool chief_ = false;
  Logged logged_;
};

}  // namespace paceline
