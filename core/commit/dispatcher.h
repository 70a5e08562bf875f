// Decides which trainer computes which micro-batches of the open step.
//
// Nothing here can change a bit of the result, so it is free to go by timings. A step waits for
// micro-batches, never for a trainer:
//  - micro-batches that nobody has are dealt to the idle trainers, fewer to the slower ones;
//  - trainers left over at the start of a step compute copies of the slowest trainers' work;
//  - a trainer that runs out of work takes over the end of a long queue;
//  - a micro-batch that is late is given to one more idle trainer.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/base/types.h"
#include "core/commit/step_timer.h"
#include "core/runtime/meter.h"

namespace paceline {

struct TrainerId {
  uint32_t index = 0;
  uint32_t life = 0;
  uint64_t worker = 0;  // Tells apart two workers that claim one index.

  auto operator<=>(const TrainerId&) const = default;  // NOLINT(modernize-use-nullptr)
};

class Dispatcher {
 public:
  struct Progress {
    uint64_t assignment = 0;  // The last one that the trainer got.
    uint32_t left = 0;        // Micro-batches that it has yet to finish.
    Duration pace{};          // Its time for a micro-batch; zero if unknown.
  };
  // Replaces the trainer's queue.
  struct Assignment {
    TrainerId trainer;
    uint64_t number = 0;
    std::vector<MicroBatch> micro_batches;
  };
  struct Standing {
    TrainerId id;
    bool idle = false;
    Duration pace{};
  };

  // Ends the open step, if any, and opens the next.
  void Open(uint32_t micro_batches, Time now);
  // Begins the open step again. The time lost says nothing of how long a step takes.
  void Reopen(Time now);

  // Adds the trainer if it is new.
  void Update(TrainerId id, Progress progress, Time now);
  void Remove(TrainerId id);
  // Every holder has this micro-batch.
  void OnArrived(MicroBatch micro_batch);

  std::vector<Assignment> Deal(Time now);
  // For work beyond the step's own, once all of that has arrived. The trainer must be idle.
  Assignment Assign(TrainerId id, std::vector<MicroBatch> micro_batches, Time now);
  [[nodiscard]] std::vector<Standing> Roster() const;
  // The cause of each repeated deal of a micro-batch since the last call.
  std::vector<Repeat> TakeRepeats() { return std::exchange(repeats_, {}); }
  // The earliest time at which a micro-batch becomes late.
  [[nodiscard]] Time NextDeal(Time now) const;

  // How long a micro-batch may take before it is late: a little more than a usual step.
  [[nodiscard]] Duration patience() const { return timer_.patience(); }
  // Names the missing micro-batches and who has them.
  [[nodiscard]] std::string Awaited() const;

 private:
  struct Work {
    bool arrived = false;
    bool orphaned = false;  // An owner has gone.
    std::vector<TrainerId> owners;
    Time assigned{};  // When its latest owner got it.
  };
  struct Trainer {
    TrainerId id;
    std::vector<MicroBatch> queue;  // Its last assignment, if that was in the open step.
    uint64_t sent = 0;
    uint64_t acknowledged = 0;
    uint32_t left = 0;
    Time since{};  // When it began what it is computing now.
    Duration pace{};
    bool changed = false;  // This deal has changed its queue.

    [[nodiscard]] bool idle() const { return acknowledged == sent && left == 0; }
  };
  using Trainers = std::span<Trainer* const>;

  void DealUnowned(Trainers idle, Time now);
  void DealBackups(Trainers idle, Time now);
  void DealLate(Trainers idle, Time now);
  void Steal(Trainer& thief, Time now);
  void Give(Trainer& trainer, MicroBatch micro_batch, Time now);
  [[nodiscard]] Time SettledUntil() const;
  void FindUsualPace();
  [[nodiscard]] Duration PaceOf(const Trainer& trainer) const;

  std::map<TrainerId, Trainer> trainers_;
  std::vector<Work> work_;
  std::vector<Repeat> repeats_;
  Time first_deal_ = kNever;
  // A deal before this would change nothing, so most of a step's messages cost no search.
  Time settled_until_{};
  StepTimer timer_;
  Duration usual_pace_{};
};

}  // namespace paceline
