// Times one trainer's tasks: for the meter, for traces, and for whoever asks how fast it is.
#pragma once

#include <optional>
#include <string_view>

#include "core/runtime/meter.h"
#include "core/runtime/node.h"
#include "core/worker/pace_gauge.h"

namespace paceline {

class TaskWatch {
 public:
  explicit TaskWatch(Environment& env) : env_(env), lane_(env.meter().AddLane()) {}

  // In `diloco`, tasks from now on belong to this round, whatever step they name.
  void SetRound(Step round) { round_ = round; }

  // Returns whether the task is to be traced.
  bool Begin(const pb::Task& task);
  void SetLookingUp(bool looking_up);
  // Returns false if there are too many.
  bool AddEvents(std::string_view events);
  // Returns how long the task took.
  Duration End(const pb::Outcome& outcome);
  // Its trainer will not hand it back.
  void Abort();

  [[nodiscard]] const PaceGauge& pace() const { return pace_; }
  // How long it has had the micro-batch in hand, or zero.
  [[nodiscard]] Duration busy() const;

 private:
  Environment& env_;
  size_t lane_;
  std::optional<Step> round_;
  std::optional<Activity> task_;
  Time began_{};
  PaceGauge pace_;
};

}  // namespace paceline
