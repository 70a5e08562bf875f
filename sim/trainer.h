// Simulated trainers, and the host that starts them for a worker.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/worker/trainer_host.h"
#include "proto/storage.pb.h"
#include "sim/async_checker.h"
#include "sim/job.h"
#include "sim/process.h"
#include "sim/reference.h"

namespace paceline::sim {

class TrainerProcess;

// All trainers of a run.
class Trainers {
 public:
  enum class Fault : uint8_t {
    kKill,
    kHang,
    kRaise,
    kSlowDown,
    kQuit,  // It exits with 0, in a task or in place of its next stage.
  };

  // A micro-batch that a trainer is about to hand in.
  struct Result {
    const Process& worker;
    const pb::Task& task;
    uint64_t age;  // How many its process had computed before.
    // One float of each, in a stretch that is never offered ahead. The weight is its worker's own.
    float& gradient;
    float& weight;
    pb::Fingerprint& causes;
  };

  Trainers(World& world, const Job& job, const Reference& reference, AsyncChecker& async_checker);
  ~Trainers();

  // For the Worker that `worker` is about to run.
  TrainerHost& HostFor(Process& worker);

  // Strikes a trainer, of that worker if it has one. Returns false if none runs.
  bool Strike(Fault fault, const Process* worker);
  // Has the chief exit with 0 in place of a stage, once, at a time when another trainer runs. With
  // no other fault, that must not shorten the job.
  void TemptChief() { tempting_ = true; }
  // `tamper` sees every micro-batch, and may change it.
  void Tamper(std::function<void(const Result&)> tamper) { tamper_ = std::move(tamper); }

  // Whether a trainer exited with 0 at the result's step and with its metrics, and had been the
  // chief ever since that step.
  [[nodiscard]] bool ChiefEndedWith(const pb::Result& result) const;
  // Whether such a one was struck with kQuit. Only another trainer can tell that from the end, so
  // the job may then succeed too soon, or fail once it finds out.
  [[nodiscard]] bool chief_quit() const { return chief_quit_; }

 private:
  friend class TrainerProcess;
  class Host;
  // One step's reduction among devices.
  struct Round {
    std::vector<std::pair<TrainerProcess*, uint64_t>> ranks;  // That have begun their n-th.
    std::map<uint32_t, std::vector<float>> gradients;
  };

  World& world_;
  const Job& job_;
  const Reference& reference_;
  AsyncChecker& async_checker_;
  std::vector<std::unique_ptr<Host>> hosts_;
  std::vector<std::unique_ptr<TrainerProcess>> processes_;
  // Two errors in one micro-batch must be survived, and three need not be.
  std::map<std::pair<uint64_t, uint32_t>, uint32_t> raised_;
  // What trainers got from a call, by generation and stage.
  std::map<std::pair<uint64_t, uint32_t>, std::string> results_;
  std::vector<std::pair<uint64_t, std::map<std::string, double>>> chiefs_;  // Steps and metrics.
  // By a communicator's address, and the rank or the step.
  std::map<std::pair<std::string, uint32_t>, TrainerProcess*> ranks_;
  std::map<std::pair<std::string, uint64_t>, Round> rounds_;
  std::function<void(const Result&)> tamper_;
  bool chief_quit_ = false;
  bool tempting_ = false;
};

}  // namespace paceline::sim
