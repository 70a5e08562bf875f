#include "core/state/optimizer_site.h"

#include <set>
#include <utility>
#include <vector>

#include "core/model/declaration.h"
#include "core/state/replicas.h"

namespace paceline {
namespace {

// Has trainers load, update and save the state, and times them.
class InTrainers : public OptimizerSite {
 public:
  InTrainers(Environment& env, const pb::Plan& plan, Slice buffer, Slice state, size_t trainers)
      : buffer_(std::move(buffer)),
        saved_(std::move(state)),
        trainers_(trainers),
        env_(env),
        timeouts_(plan.spec()) {}

  std::optional<Slice> State() override {
    NoteNewWork();
    wanted_ = true;
    return applying() ? std::nullopt : saved_;
  }
  [[nodiscard]] std::optional<Slice> StateAtHand() const override { return saved_; }
  bool Capture(Step step, std::string share) override {
    NoteNewWork();
    return OptimizerSite::Capture(step, std::move(share));
  }
  [[nodiscard]] bool has_work() const override {
    return !settled() || needs_save() || late_save_.uncaptured();
  }
  [[nodiscard]] bool complete() const override {
    return !applying() && std::ranges::all_of(trainers_, &Runner::has_state);
  }

  std::optional<OptimizerTask> TakeTask(size_t local_rank) override {
    Runner& trainer = trainers_[local_rank];
    const auto saves = [](const Runner& each) { return each.running == pb::Task::KIND_SAVE; };
    const bool may_save = !applying() && std::ranges::none_of(trainers_, saves);
    OptimizerTask next;
    if (!trainer.has_state) {
      if (!saved_) return std::nullopt;
      next.task.set_kind(pb::Task::KIND_LOAD);
    } else if (trainer.update) {
      next.task = *trainer.update;
      saved_.reset();
    } else if (may_save && needs_save()) {
      next.task.set_kind(pb::Task::KIND_SAVE);
    } else if (may_save && late_save_.wanted()) {
      next.task = late_save_.TaskFor(local_rank);
    } else {
      return std::nullopt;
    }
    if (next.task.kind() == pb::Task::KIND_LOAD) next.payload = *saved_;
    if (next.task.kind() == task_that_writes_weights()) next.payload = buffer_;
    trainer.running = next.task.kind();
    trainer.captures = saves(trainer) && !next.task.data().empty();
    trainer.since = env_.Now();
    return next;
  }

  void OnTaskDone(size_t local_rank, const Slice& saved_state) override {
    Runner& trainer = trainers_[local_rank];
    const std::optional<pb::Task::Kind> kind = std::exchange(trainer.running, std::nullopt);
    if (!kind) return;  // The task was that of an earlier holder in this worker.
    timed_.emplace(*kind, trainer.captures);
    longest_ = std::max(longest_, env_.Now() - trainer.since);
    waiting_since_ = env_.Now();
    if (std::exchange(trainer.overtaken, false)) return;
    if (kind == pb::Task::KIND_LOAD) trainer.has_state = true;
    if (kind == pb::Task::KIND_APPLY) trainer.update.reset();
    if (kind != pb::Task::KIND_SAVE) return;
    if (saved_state.empty()) return late_save_.OnCaptured(local_rank);
    saved_ = saved_state;
  }

  [[nodiscard]] bool IsLagging(Duration pace) const override {
    const auto is_untimed = [&](const Runner& trainer) {
      return trainer.running && !timed_.contains({*trainer.running, trainer.captures});
    };
    return has_work() && std::ranges::none_of(trainers_, is_untimed) &&
           env_.Now() - waiting_since_ > TimeToCatchUp(pace + longest_, timeouts_);
  }

 protected:
  // What is known of one trainer's process.
  struct Runner {
    LinkId process = LinkId::kNone;
    std::optional<pb::Task> update;  // That it has yet to make.
    bool has_state = false;          // Apart from that update.
    std::optional<pb::Task::Kind> running;
    Time since{};
    // Only on devices.
    bool captures = false;  // What it is running is the save of a share.
    bool has_sum = false;
    bool overtaken = false;  // What it is saving or loading is from before the last update.
    bool orphaned = false;   // A process before it had the state.
  };

  [[nodiscard]] virtual pb::Task::Kind task_that_writes_weights() const = 0;
  [[nodiscard]] bool applying() const {
    return std::ranges::any_of(trainers_,
                               [](const Runner& each) { return each.update.has_value(); });
  }
  void NoteNewWork() {
    if (!has_work()) waiting_since_ = env_.Now();
  }

  Slice buffer_;
  std::optional<Slice> saved_;
  bool wanted_ = false;  // State() has been asked for since the last update.
  std::vector<Runner> trainers_;

 private:
  [[nodiscard]] bool needs_save() const {
    return !saved_ && (wanted_ || (!applying() && !settled()));
  }

  Environment& env_;
  Timeouts timeouts_;
  // Nobody knows how long a task may take until one has ended. A capture is a kind of its own.
  std::set<std::pair<pb::Task::Kind, bool>> timed_;
  Duration longest_{};
  Time waiting_since_{};
};

// The gradient is in the holder's buffer, so a new process can make an update that the last missed.
class InFirstTrainer final : public InTrainers {
 public:
  InFirstTrainer(Environment& env, const pb::Plan& plan, Slice buffer, Slice state)
      : InTrainers(env, plan, std::move(buffer), std::move(state), /*trainers=*/1) {}

  void Apply(const pb::Task& task) override {
    NoteNewWork();
    trainers_[0].update = task;
    wanted_ = false;
  }
  [[nodiscard]] bool settled() const override { return !applying(); }

  bool Watch(size_t /*local_rank*/, LinkId process) override {
    if (trainers_[0].process == process) return false;
    NoteNewWork();
    trainers_[0] = {.process = process, .update = std::move(trainers_[0].update)};
    return false;
  }
  [[nodiscard]] bool IsLost() const override { return !trainers_[0].has_state && !saved_; }
  std::optional<OptimizerTask> TakeTask(size_t local_rank) override {
    if (saved_ && saved_->empty()) trainers_[0].has_state = true;  // There is nothing to load.
    return InTrainers::TakeTask(local_rank);
  }

 private:
  [[nodiscard]] pb::Task::Kind task_that_writes_weights() const override {
    return pb::Task::KIND_APPLY;
  }
};

// A step's sum ends with the process that has it. A new process loads what another has saved after
// the update.
class OnDevices final : public InTrainers {
 public:
  using InTrainers::InTrainers;

  void SetPrepared(bool prepared) override {
    prepared_ = prepared;
    for (Runner& trainer : trainers_) trainer.has_sum = prepared && trainer.has_state;
  }
  void Apply(const pb::Task& task) override {
    NoteNewWork();
    for (Runner& trainer : trainers_) {
      trainer.has_state = trainer.has_sum;
      trainer.overtaken = trainer.running.has_value();
      if (trainer.has_state) trainer.update = task;
    }
    saved_.reset();
    late_save_.OnUpdate();
    wanted_ = false;
  }
  [[nodiscard]] bool settled() const override {
    return !applying() && std::ranges::none_of(trainers_, [](const Runner& trainer) {
      return trainer.process != LinkId::kNone && !trainer.has_state;
    });
  }

  bool Watch(size_t local_rank, LinkId process) override {
    Runner& trainer = trainers_[local_rank];
    if (trainer.process == process) return false;
    NoteNewWork();
    late_save_.OnGone(local_rank);
    trainer = {.process = process, .orphaned = trainer.orphaned || trainer.has_state};
    return process != LinkId::kNone && std::exchange(trainer.orphaned, false);
  }
  [[nodiscard]] bool IsLost() const override {
    if (prepared_) return std::ranges::none_of(trainers_, &Runner::has_sum);
    return std::ranges::none_of(trainers_, &Runner::has_state) && !saved_;
  }

 private:
  [[nodiscard]] pb::Task::Kind task_that_writes_weights() const override {
    return pb::Task::KIND_SAVE;
  }

  bool prepared_ = false;
};

}  // namespace

std::unique_ptr<OptimizerSite> OptimizerSite::Make(Environment& env, const pb::Plan& plan,
                                                   Slice buffer, Slice state) {
  if (plan.declaration().replicated()) {
    return std::make_unique<Replicas>(env, plan, std::move(buffer), std::move(state));
  }
  if (!HasOwnOptimizer(plan.declaration())) return std::make_unique<OptimizerSite>();
  if (!plan.declaration().resident()) {
    return std::make_unique<InFirstTrainer>(env, plan, std::move(buffer), std::move(state));
  }
  return std::make_unique<OnDevices>(env, plan, std::move(buffer), std::move(state),
                                     plan.spec().workers().trainers());
}

}  // namespace paceline
