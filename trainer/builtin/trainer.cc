#include "trainer/builtin/trainer.h"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>

#include <cstdio>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/status_macros.h"
#include "proto/job.pb.h"
#include "trainer/builtin/mlp.h"
#include "trainer/builtin/optimizer.h"
#include "trainer/builtin/synthetic.h"
#include "trainer/paceline.h"

namespace paceline {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

// Turns the result of a libpaceline call into a status.
absl::Status Check(int result) {
  return result == 0 ? absl::OkStatus() : absl::UnavailableError(paceline_error());
}

absl::StatusOr<pb::JobSpec> ParseSpec(const char* json) {
  pb::JobSpec spec;
  const auto status = google::protobuf::util::JsonStringToMessage(json, &spec);
  if (status.ok()) return spec;
  return absl::InvalidArgumentError(
      fmt::format("cannot read the job's spec: {}", status.ToString()));
}

absl::StatusOr<std::unique_ptr<Model>> MakeModel(const pb::JobSpec& spec, const paceline_job& job) {
  if (spec.model().has_synthetic()) return MakeSynthetic(spec, job.trainer);
  if (!spec.model().has_mlp()) {
    return absl::InvalidArgumentError("the job has no built-in model; set spec.model");
  }
  ASSIGN_OR_RETURN(ImageDataset data, ReadImageDataset(spec.data().idx().directory()));
  ASSIGN_OR_RETURN(const Blas blas, Blas::Load(static_cast<int>(job.threads)));
  const auto& hidden = spec.model().mlp().hidden();
  return MakeMlp({hidden.begin(), hidden.end()}, std::move(data), blas);
}

// Does a worker's tasks with a model.
class TaskLoop {
 public:
  TaskLoop(paceline_trainer* trainer, const pb::JobSpec& spec, Model& model)
      : trainer_(trainer),
        spec_(spec),
        model_(model),
        optimizer_(BaseOptimizer(spec)),
        steps_(TotalSteps(spec, model.data_size())) {}

  absl::Status Run() {
    RETURN_IF_ERROR(Declare());
    while (true) {
      paceline_task task;
      RETURN_IF_ERROR(Check(paceline_next(trainer_, &task)));
      if (task.kind == PACELINE_FINISH) return Finish(task);
      RETURN_IF_ERROR(task.kind == PACELINE_INITIALIZE ? Initialize(task) : Compute(task));
    }
  }

 private:
  absl::Status Declare() {
    const std::vector<ModelTensor> model_tensors = model_.tensors();
    std::vector<paceline_tensor> tensors;
    tensors.reserve(model_tensors.size());
    for (const ModelTensor& tensor : model_tensors) {
      tensors.push_back({.name = tensor.name.c_str(),
                         .shape = tensor.shape.data(),
                         .rank = static_cast<uint32_t>(tensor.shape.size())});
    }
    const paceline_declaration declaration = {
        .tensors = tensors.data(),
        .groups = &optimizer_,
        .tensor_count = static_cast<uint32_t>(tensors.size()),
        .group_count = 1,
        .clip_grad_norm = spec_.optimizer().clip_grad_norm(),
        .clip_grad_value = spec_.optimizer().clip_grad_value(),
        .data_size = model_.data_size(),
        .batch_size = static_cast<uint64_t>(spec_.batch_size()),
        .steps = steps_,
        .shuffle = model_.shuffled(),
        .drop_last = false,
    };
    offsets_.resize(tensors.size());
    return Check(paceline_declare(trainer_, &declaration, offsets_.data()));
  }

  absl::Status Initialize(const paceline_task& task) {
    model_.Initialize(task.seed, {task.output, offsets_});
    return Check(paceline_complete(trainer_, nullptr));
  }

  absl::Status Compute(const paceline_task& task) {
    const std::optional<double> loss =
        model_.Compute({task.step, task.micro_batch, {task.samples, task.sample_count}},
                       {task.weights, offsets_}, {task.output, offsets_});
    if (loss.has_value()) RETURN_IF_ERROR(Check(paceline_log(trainer_, "loss", *loss)));

    paceline_optimizer optimizer = optimizer_;
    optimizer.lr = ScheduledRate(spec_.optimizer().schedule(), optimizer_.lr, task.step, steps_);
    const paceline_outcome outcome = {.weight = static_cast<double>(task.sample_count),
                                      .groups = &optimizer};
    return Check(paceline_complete(trainer_, &outcome));
  }

  absl::Status Finish(const paceline_task& task) {
    if (task.chief != 0) {
      for (const Model::Result& result : model_.Evaluate({task.weights, offsets_})) {
        RETURN_IF_ERROR(Check(paceline_log(trainer_, result.name.c_str(), result.value)));
      }
    }
    return Check(paceline_complete(trainer_, nullptr));
  }

  paceline_trainer* const trainer_;
  const pb::JobSpec& spec_;
  Model& model_;
  const paceline_optimizer optimizer_;
  const uint64_t steps_;
  std::vector<uint64_t> offsets_;
};

// Says why to the log, and to the worker if it still listens.
int Fail(paceline_trainer* trainer, const absl::Status& cause, int exit_status) {
  const std::string message(cause.message());
  fmt::print(stderr, "{}\n", message);
  if (trainer != nullptr) paceline_fail(trainer, message.c_str());
  return exit_status;
}

}  // namespace

int RunBuiltinTrainer() {
  paceline_trainer* trainer = nullptr;
  const absl::Status connected = Check(paceline_connect(&trainer));
  if (!connected.ok()) return Fail(nullptr, connected, kFailed);
  const std::unique_ptr<paceline_trainer, decltype(&paceline_close)> closer(trainer,
                                                                            paceline_close);

  const paceline_job& job = *paceline_get_job(trainer);
  const absl::StatusOr<pb::JobSpec> spec = ParseSpec(job.spec);
  if (!spec.ok()) return Fail(trainer, spec.status(), kBadInput);
  const absl::StatusOr<std::unique_ptr<Model>> model = MakeModel(*spec, job);
  if (!model.ok()) return Fail(trainer, model.status(), kBadInput);

  const absl::Status status = TaskLoop(trainer, *spec, **model).Run();
  return status.ok() ? 0 : Fail(trainer, status, kFailed);
}

}  // namespace paceline
