// Runs one trainer through the steps of one generation: offers it to the step leader, has it
// compute what it is assigned, and pushes the result. Each mode has a driver of its own.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/model/agenda.h"
#include "core/worker/exchange.h"
#include "core/worker/trainer.h"

namespace paceline {

class Driver;

// What the drivers of a worker share.
struct DriverContext {
  [[nodiscard]] const pb::Plan& plan() const { return *coordinator.plan(); }
  [[nodiscard]] bool IsChief(const Trainer& trainer) const {
    return IsStaged(plan().declaration()) && trainer.local_rank() == 0 &&
           plan().chief() == coordinator.identity().instance;
  }

  Environment& env;
  CoordinatorLink& coordinator;
  Exchange& exchange;
  Agenda agenda;
  // What the leader has sent for micro-batches to start from.
  std::map<std::pair<Step, MicroBatch>, Slice> carried;
  std::vector<std::unique_ptr<Driver>> drivers;  // By local rank.
  uint64_t gradients = 0;                        // That have been given a name.
};

class Driver {
 public:
  // This is all that the mode decides in a worker.
  static std::unique_ptr<Driver> Make(DriverContext& context, Trainer& trainer);
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  // Ignores one that is for another trainer, for an earlier offer of this one, or out of date.
  void OnAssignment(const pb::Assignment& assignment);
  // Adds the trainer to the roster if it can take work, and otherwise withdraws it.
  void Offer(pb::Roster& roster);
  // Hands the trainer's work back to the leader, which sees that in the next roster.
  void Withdraw();
  // Tells the leader that the trainer has raised an error in a micro-batch.
  void OnError(const TaskResult& result);

  // Call on every turn, before any of the methods below.
  virtual void Watch() {}
  // Whether the trainer can begin a micro-batch while some of its weights are still pending.
  [[nodiscard]] virtual bool BeginsEarly() const { return false; }
  // Gives the trainer its next task, if any. The worker has the weights of `step`: all of them,
  // unless it BeginsEarly().
  virtual void Advance(Step step) = 0;
  // For a micro-batch that has gone well, or a task for an optimizer that is the trainer's alone.
  virtual void OnResult(TaskResult result) = 0;
  // The trainer's program is told that the job is at this step.
  virtual void OnProceed(Step /*step*/) {}
  // The worker's weights are being written anew, perhaps with those of an `earlier` step.
  virtual void OnNewWeights(bool /*earlier*/) { trainer_.process().Void(); }

  // Adds the micro-batches of that step which the trainer has yet to finish.
  void AddExpected(Step step, Aggregator::Expected& expected) const;
  // What the trainer has offered of the gradient that it is computing, if anything.
  [[nodiscard]] virtual std::optional<Draft> Offered() const { return std::nullopt; }
  // The most that it has been assigned at once in its latest step.
  [[nodiscard]] size_t share() const { return share_; }

 protected:
  using Work = std::pair<Step, MicroBatch>;

  Driver(DriverContext& context, Trainer& trainer) : context_(context), trainer_(trainer) {}
  // The micro-batch that the trainer is at.
  [[nodiscard]] virtual std::optional<Work> InHand() const = 0;
  // The same, unless it is only being checked.
  [[nodiscard]] virtual std::optional<Work> Contributing() const { return InHand(); }
  // Fills the queue, which is empty.
  virtual void Enqueue(const pb::Assignment& assignment) = 0;
  virtual void OnWithdrawn() {}
  virtual void Annotate(pb::Roster::Trainer& /*entry*/) const {}
  // The work that an error in that task is charged to, if any.
  [[nodiscard]] virtual std::optional<Work> Blamed(const pb::Task& /*task*/) const {
    return InHand();
  }
  [[nodiscard]] Duration pace() const;

  DriverContext& context_;
  Trainer& trainer_;
  Step step_{};  // Of the queue.
  std::deque<MicroBatch> queue_;
  bool recomputes_ = false;  // The queue's results are only compared.

 private:
  bool offered_ = false;
  uint32_t life_ = 0;  // Counts withdrawals, so that the leader can tell one offer from the next.
  uint64_t assignment_ = 0;
  size_t share_ = 0;
  LinkId proven_ = LinkId::kNone;  // The trainer's process that has passed a check.
};

// The micro-batches of the open step that are worth waiting for, to sum them before they are sent.
Aggregator::Expected Expected(const DriverContext& context);

}  // namespace paceline
