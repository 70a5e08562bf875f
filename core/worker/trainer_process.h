// The conversation with one process of a trainer: its model, its program, and one task at a time.
// A process that breaks the protocol, or is refused, is killed.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/state/gradient.h"
#include "core/state/tables/lookup.h"
#include "core/state/tensor_records.h"
#include "core/worker/declared_model.h"
#include "core/worker/program.h"
#include "core/worker/task_watch.h"
#include "core/worker/trainer_host.h"
#include "core/worker/trainer_memory.h"
#include "core/worker/trainer_record.h"

namespace paceline {

// A task that has ended.
struct TaskResult {
  pb::Task task;
  absl::StatusOr<pb::Outcome> outcome;
  Slice output;
  // Valid gradients of rows, good only until the trainer's next task; or an optimizer's state, to
  // keep.
  Slice payload;
  bool retracts = false;  // What it has offered of its gradient does not count.
  double seconds = 0;     // That it took.
};

struct RowRequest {
  Lookup lookup;
  Slice out;
};

class TrainerProcess {
 public:
  enum class State : uint8_t {
    kStarting,  // It has yet to declare its model.
    kBetween,   // It runs its program between two stages.
    kIdle,
    kBusy,
    kExiting,
    kExited,
  };
  // What outlives the process.
  struct Surroundings {
    Environment& env;
    TrainerHost& host;
    TrainerRecord record;
    TrainerMemory memory;
    TaskWatch watch;
  };

  // Welcomes the process on that link. Without a link, it stands for one that has exited.
  TrainerProcess(Surroundings& around, LinkId link, const pb::Plan& plan);

  std::optional<TaskResult> OnMessage(const pb::Message& message, Slice payload);
  // Returns the result of the finishing task, if it had handed that back.
  std::optional<TaskResult> OnExit();

  // Needs an idle process. `weights` are the chunks in order. A computing task's weights must be
  // every chunk's current ones, since that is what frees the gradients of earlier steps.
  void Run(const pb::Task& task, std::span<const Slice> weights, Slice payload = {});
  // Whether it takes a task with `pending` weights, and whether it waits to hear more of those.
  [[nodiscard]] bool awaits_weights() const { return awaits_weights_; }
  [[nodiscard]] bool has_pending() const { return open_ && !open_->pending.empty(); }
  void SetPending(const RangeSet& floats);
  // If it is computing, nothing is to come of that.
  void Void();
  // If its last reduction was in another group than that, it is told to give that group up. It may
  // still be in the reduction, or have begun the next one by itself.
  void CancelUnless(uint64_t group);
  // The rows that it has asked for, once. Call OnFound() when they are in place.
  std::optional<RowRequest> TakeLookup() { return std::exchange(request_, std::nullopt); }
  void OnFound();
  // What it waits to have answered, or null. TakeNewRequest() is true once for each.
  [[nodiscard]] const pb::Request* request() const { return asked_ ? &*asked_ : nullptr; }
  bool TakeNewRequest() { return std::exchange(asked_anew_, false); }
  void Answer(const pb::Answer& answer, std::span<const Slice> weights = {},
              const Slice& payload = {});
  // Of a request that is a call.
  [[nodiscard]] const std::vector<TensorRecord>& amendments() const { return amendments_; }
  // Whether it would hear AskForStates() at once.
  [[nodiscard]] bool listens() const { return state_ == State::kIdle || asked_; }
  void AskForStates(const pb::TensorList& tensors);
  std::vector<TensorRecord> TakeDeposit() { return std::exchange(deposit_, {}); }

  // Kills it. Unless it has reported an error, `error` is then why it ended.
  void Kill(std::string error = "");
  void Refuse(const absl::Status& why);

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] Time since() const { return since_; }  // When the state began.
  [[nodiscard]] LinkId link() const { return link_; }
  // Empty until it has been declared.
  std::optional<DeclaredModel>& model() { return model_; }
  [[nodiscard]] const std::optional<DeclaredModel>& model() const { return model_; }
  Program& program() { return program_; }
  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] bool has_seen_weights() const { return has_seen_weights_; }
  [[nodiscard]] const std::string& error() const { return error_; }

  // The task in hand, or null.
  [[nodiscard]] const pb::Task* task() const { return open_ ? &open_->task : nullptr; }
  // The same, if it is a micro-batch that may count.
  [[nodiscard]] const pb::Task* computing() const {
    return open_ && open_->task.kind() == pb::Task::KIND_COMPUTE && !open_->voided ? task()
                                                                                   : nullptr;
  }
  // What it has offered of that micro-batch's gradient, if anything. Of the claim it knows only the
  // weight.
  [[nodiscard]] std::optional<Draft> Offered() const;

 private:
  struct OpenTask {
    pb::Task task;
    Slice output;
    RangeSet pending;
    bool voided = false;
    RangeSet offered;
    std::optional<double> weight;  // That it has announced.
    bool retracts = false;
    std::optional<pb::Outcome> results;  // Of a finishing task, which ends with the exit.
  };

  void OnDeclaration(const pb::Declaration& declaration);
  void OnLookup(const pb::Lookup& message);
  void OnRequest(const pb::Request& request, const Slice& payload);
  // Refuses the trainer unless all are own states, or none is.
  std::vector<TensorRecord> RecordsIn(const Slice& payload, bool own_states);
  void OnFinalWeights(uint64_t name, Slice weights);
  void OnOffer(Range bucket);
  std::optional<TaskResult> OnOutcome(pb::Outcome outcome, Slice payload);
  std::optional<TaskResult> OnError(const std::string& error);
  // Fails if that outcome of a task other than a micro-batch shows that the trainer does not fit.
  [[nodiscard]] absl::Status CheckOutcome(const pb::Outcome& outcome, const Slice& payload) const;
  Slice OutputFor(const pb::Task& task);
  OpenTask EndTask();

  Surroundings& around_;
  LinkId link_;
  pb::JobSpec spec_;
  State state_;
  Time since_;
  std::optional<DeclaredModel> model_;
  Program program_;
  bool has_seen_weights_ = false;
  bool rewrites_outputs_ = false;
  bool awaits_weights_ = false;
  std::string error_;

  std::optional<OpenTask> open_;
  std::optional<uint64_t> reducing_in_;  // A group.
  std::optional<RowRequest> request_;
  bool looking_up_ = false;
  std::optional<pb::Request> asked_;
  bool asked_anew_ = false;
  std::vector<TensorRecord> amendments_;
  std::vector<TensorRecord> deposit_;
};

}  // namespace paceline
