#include "services/worker/rehearsal.h"

#include <optional>
#include <utility>

#include "core/worker/initializer.h"
#include "core/worker/trainer.h"
#include "services/host/host.h"
#include "services/worker/child_trainers.h"

namespace paceline {
namespace {

class Rehearser final : public Node {
 public:
  Rehearser(Host& host, const pb::JobSpec& spec)
      : host_(host),
        children_(host, gpus_, "", [this](LinkId, const TrainerExit& exit) { OnExit(exit); }),
        trainer_(host, children_, /*index=*/0, /*local_rank=*/0),
        initializer_(children_, spec) {
    *plan_.mutable_spec() = spec;
    plan_.mutable_spec()->set_backoff_limit(0);
    plan_.mutable_spec()->mutable_workers()->set_trainers(1);  // So one GPU is enough.
  }

  absl::StatusOr<Rehearsal> Run() {
    host_.Run(*this);
    return std::move(result_);
  }

 private:
  Slice Place(LinkId /*link*/, const pb::Message& /*message*/, size_t /*bytes*/) override {
    return {};
  }
  void OnMessage(LinkId /*link*/, const pb::Message& message, Slice payload) override {
    if (message.has_error()) error_ = message.error();
    std::optional<TaskResult> result = trainer_.OnMessage(message, std::move(payload));
    if (result && result->task.kind() == pb::Task::KIND_INITIALIZE) {
      initializer_.OnInitialized(trainer_, *std::move(result));
    }
  }
  void OnClosed(LinkId /*link*/) override {}
  void OnTerminate() override { End(absl::CancelledError("interrupted")); }
  void Describe(pb::Status& /*status*/) const override {}

  Time Advance() override {
    if (ended_) return kNever;
    trainer_.Supervise(plan_);
    if (!trainer_.record().refusal().empty())
      return End(absl::InvalidArgumentError(trainer_.record().refusal()));
    if (trainer_.idle() && !HasRoom()) return End(Rehearsal{trainer_.declaration()});
    initializer_.Advance(trainer_);
    if (initializer_.done() && trainer_.idle()) {
      return End(Rehearsal{initializer_.declaration(), initializer_.survey()});
    }
    return trainer_.Supervise(plan_);
  }

  void OnExit(const TrainerExit& exit) {
    trainer_.OnExit(exit, plan_.spec(), Step{});
    if (!trainer_.record().refusal().empty()) return;
    End(absl::AbortedError("the trainer failed: " + (error_.empty() ? "it " + exit.how : error_)));
  }

  [[nodiscard]] bool HasRoom() const {
    const uint64_t bytes = Layout(trainer_.declaration()).initial_floats() * sizeof(float);
    return bytes < host_.identity().memory_bytes / 2;
  }

  Time End(absl::StatusOr<Rehearsal> result) {
    if (!std::exchange(ended_, true)) result_ = std::move(result);
    host_.Exit(kExitSucceeded);
    return kNever;
  }

  Host& host_;
  Gpus gpus_;
  ChildTrainers children_;
  Trainer trainer_;
  Initializer initializer_;
  pb::Plan plan_;
  std::string error_;
  bool ended_ = false;
  absl::StatusOr<Rehearsal> result_;
};

}  // namespace

absl::StatusOr<Rehearsal> Rehearse(const pb::JobSpec& spec) {
  const std::unique_ptr<Host> host = Host::CreateAlone(pb::ROLE_WORKER);
  return Rehearser(*host, spec).Run();
}

}  // namespace paceline
