// A worker's handle on one of its trainers, across the processes that play that part. It starts a
// process, ends one that is stuck or that the job has left behind, and judges each exit.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/worker/trainer_process.h"

namespace paceline {

class Trainer {
 public:
  Trainer(Environment& env, TrainerHost& host, uint32_t index, uint32_t local_rank);
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  // Starts the process when that is due, and ends one that is stuck. Returns when to call again.
  Time Supervise(const pb::Plan& plan);
  // As in TrainerProcess.
  std::optional<TaskResult> OnMessage(const pb::Message& message, Slice payload);
  // A finishing task ends here, with the exit. `furthest` is the job's highest step so far.
  std::optional<TaskResult> OnExit(const TrainerExit& exit, const pb::JobSpec& spec, Step furthest);
  // The job has gone back to a checkpoint. A user's program cannot, so it starts again.
  void OnRollback();
  // Ends its process, through no fault of that, so that the next runs the program from the top.
  void StartOver();
  // Brings back a trainer that is done, when the job needs a chief after all.
  void Revive() { done_ = false; }

  // Needs idle(). Unless its stage is the recorded one, it is turned away, or waits for a review.
  bool CheckStage(const pb::Stage& recorded);
  // Needs done(). The job has turned out to go on.
  void OnEarlyExit(const pb::JobSpec& spec, Step furthest);
  // Needs ready(). Whether its program is where it can compute that step.
  [[nodiscard]] bool IsInLoop(Step step) const {
    return !IsStaged(declaration()) || program().IsInLoop(step);
  }

  void FillReport(pb::Report& report) const;

  // The present process, or else the last.
  TrainerProcess& process() { return *process_; }
  [[nodiscard]] const TrainerProcess& process() const { return *process_; }
  [[nodiscard]] const Program& program() const { return process_->program(); }
  // Needs ready().
  [[nodiscard]] const pb::Declaration& declaration() const {
    return process_->model()->declaration();
  }

  // It runs, and its model is the job's.
  [[nodiscard]] bool ready() const { return idle() || is(State::kBusy) || is(State::kBetween); }
  [[nodiscard]] bool idle() const { return is(State::kIdle); }
  // It has run its program to the end.
  [[nodiscard]] bool done() const { return done_; }
  // It may be running the end of its program.
  [[nodiscard]] bool finishing() const {
    return is(State::kBetween) || Runs(pb::Task::KIND_FINISH);
  }
  [[nodiscard]] bool Runs(pb::Task::Kind kind) const {
    return process_->task() != nullptr && process_->task()->kind() == kind;
  }
  // It is slow because its machine is busy, which is no fault of its own.
  [[nodiscard]] bool starved() const { return ready() && around_.host.IsStarved(link()); }
  // It has been stopped, as by a signal or a debugger.
  [[nodiscard]] bool frozen() const { return ready() && around_.host.IsFrozen(link()); }
  // Tells one process from the next. None unless it is ready().
  [[nodiscard]] LinkId link() const { return ready() ? process_->link() : LinkId::kNone; }

  [[nodiscard]] uint32_t index() const { return around_.record.index(); }  // In the job.
  [[nodiscard]] uint32_t local_rank() const { return local_rank_; }        // In its worker.
  [[nodiscard]] const TrainerRecord& record() const { return around_.record; }
  [[nodiscard]] Duration pace() const { return watch().pace().quick(); }
  TaskWatch& watch() { return around_.watch; }
  [[nodiscard]] const TaskWatch& watch() const { return around_.watch; }

 private:
  using State = TrainerProcess::State;
  // Why this class has killed the present process, if it has.
  enum class Killed : uint8_t { kNo, kStuck, kToStartOver };

  [[nodiscard]] bool is(State state) const { return process_->state() == state; }
  void Start(const pb::Plan& plan);
  void Restart(pb::Restart::Cause cause, const std::string& why, const pb::JobSpec& spec,
               Step furthest);

  TrainerProcess::Surroundings around_;
  uint32_t local_rank_;
  std::optional<TrainerProcess> process_;  // Never empty.
  Killed killed_ = Killed::kNo;
  Time start_at_{};
  bool done_ = false;
  bool has_ever_declared_ = false;
  bool under_review_ = false;
};

pb::Task ComputeTask(const Agenda& agenda, Step step, MicroBatch micro_batch);
pb::Task InitializeTask(const pb::JobSpec& spec);

}  // namespace paceline
