// Simulated trainers, and the host that starts them for a worker.
//
// A trainer speaks the real messages over a reliable, ordered link. It reads the weights and writes
// its output a part at a time, in memory that it shares with others, so whoever changes those bytes
// too early changes its result. It runs on while its worker is frozen, and dies with it.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "core/worker/trainer_host.h"
#include "sim/job.h"
#include "sim/process.h"
#include "sim/reference.h"

namespace paceline::sim {

class TrainerProcess;

// All trainers of a run.
class Trainers {
 public:
  enum class Mishap : uint8_t { kKill, kHang, kRaise, kSlowDown };

  Trainers(World& world, const Job& job, const Reference& reference);
  ~Trainers();

  // For the Worker that `worker` is about to run.
  TrainerHost& HostFor(Process& worker);

  // Strikes a trainer, of that worker if it has one. Returns false if none runs.
  bool Strike(Mishap mishap, const Process* worker);
  // Whether a trainer has run as the chief, at the final weights, and exited with 0.
  [[nodiscard]] bool chief_finished() const { return chief_finished_; }

 private:
  friend class TrainerProcess;
  class Host;

  World& world_;
  const Job& job_;
  const Reference& reference_;
  std::vector<std::unique_ptr<Host>> hosts_;
  std::vector<std::unique_ptr<TrainerProcess>> processes_;
  // Two errors in one micro-batch must be survived, and three need not be.
  std::map<std::pair<uint64_t, uint32_t>, uint32_t> raised_;
  bool chief_finished_ = false;
};

}  // namespace paceline::sim
