// Where a process's time goes. Nothing that it measures decides anything.
//
// A server has one lane, and a worker one for each trainer. A lane is in exactly one phase at any
// time, so the phases add up to the wall clock: that of its trainer's task if there is one, else
// the most pressing that the process holds, else `wait`. It belongs to the node's thread.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/runtime/phase.h"
#include "core/runtime/tracer.h"

namespace paceline {

class Environment;

namespace pb {
class Readings;
}

// Why a micro-batch was handed out once more.
enum class Repeat : uint8_t { kBackup, kLate, kLost, kStale };
inline constexpr std::array<std::string_view, 4> kRepeatNames = {"backup", "late", "lost", "stale"};

class Meter {
 public:
  struct Release {
    Phase phase;
    void operator()(Meter* meter) const { meter->Count(phase, -1); }
  };
  // The process is in a phase for as long as one of these lives.
  using Hold = std::unique_ptr<Meter, Release>;

  // One that is not `enabled` times nothing.
  explicit Meter(const Environment& env, bool enabled = true) : env_(env), enabled_(enabled) {}

  // Returns its number.
  size_t AddLane();
  [[nodiscard]] Hold Enter(Phase phase);
  // A lane's trainer begins a task, or another phase of it.
  void SetTask(size_t lane, Activity task);
  // Ends its task, which spent the first `data` of its time in getting its samples.
  void EndTask(size_t lane, Duration data = {});

  // The process has the weights of this step. Unless `moves_lanes` is false, idle lanes are in the
  // next from now on, or once those weights have left.
  void OnStep(Step step, bool moves_lanes = true);
  // Later steps are going to be taken again.
  void GoBackTo(Step step);

  void OnMicroBatch() { ++micro_batches_; }
  void OnRepeat(Repeat cause) { ++repeats_[static_cast<size_t>(cause)]; }

  [[nodiscard]] bool enabled() const { return enabled_; }
  [[nodiscard]] Step step() const { return step_.value_or(Step{}); }
  // No lane will add to a step before this one.
  [[nodiscard]] Step oldest_open() const;
  Tracer& tracer() { return tracer_; }
  // Ends every lane's span here, for a process that is about to exit.
  void Cut();
  void Describe(pb::Readings& readings) const;

 private:
  struct Lane {
    std::optional<Activity> task;
    Activity current;
    Time since{};
    // The first span of its task, until it is known how much of that was `data`.
    std::optional<Span> opening;
  };

  void Count(Phase phase, int change);
  [[nodiscard]] Phase Background() const;
  // Brings every lane up to date.
  void Settle();
  void Close(size_t lane, Time now);
  void Add(size_t lane, const Span& span);

  const Environment& env_;
  bool enabled_;
  std::vector<Lane> lanes_;
  std::array<int, kPhaseNames.size()> holds_{};
  std::optional<Step> step_;
  Step open_{};
  Step next_open_{};
  Tracer tracer_;

  std::array<Duration, kPhaseNames.size()> spent_{};  // Over all lanes.
  std::array<uint64_t, kRepeatNames.size()> repeats_{};
  uint64_t steps_ = 0;
  uint64_t micro_batches_ = 0;
};

}  // namespace paceline
