#include "trainer/builtin/trainer.h"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>

#include <array>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "core/spec/job_spec.h"
#include "proto/job.pb.h"
#include "trainer/builtin/data_sources.h"
#include "trainer/builtin/mlp.h"
#include "trainer/builtin/optimizer.h"
#include "trainer/builtin/recommender.h"
#include "trainer/builtin/synthetic.h"
#include "trainer/builtin/worker_rows.h"
#include "trainer/paceline.h"

namespace paceline {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

constexpr uint32_t kDenseGroup = 0;
constexpr uint32_t kTableGroup = 1;

absl::StatusOr<pb::JobSpec> ParseSpec(const char* json) {
  pb::JobSpec spec;
  const auto status = google::protobuf::util::JsonStringToMessage(json, &spec);
  if (status.ok()) return spec;
  return absl::InvalidArgumentError(
      fmt::format("cannot read the job's spec: {}", status.ToString()));
}

absl::StatusOr<std::unique_ptr<Model>> MakeModel(const pb::JobSpec& spec, const paceline_job& job) {
  if (spec.model().has_synthetic()) return MakeSynthetic(spec, job.trainer);
  if (spec.model().has_recommender()) {
    const pb::Recommender& recommender = spec.model().recommender();
    ASSIGN_OR_RETURN(RecommenderData data, ReadRecommenderData(recommender, spec.data().csv()));
    ASSIGN_OR_RETURN(const Blas blas, Blas::Load(static_cast<int>(job.threads)));
    return MakeRecommender(recommender, std::move(data), blas);
  }
  if (!spec.model().has_mlp()) {
    return absl::InvalidArgumentError("the job has no built-in model; set spec.model");
  }
  ASSIGN_OR_RETURN(ImageDataset data, ReadImageDataset(spec.data().idx().directory()));
  ASSIGN_OR_RETURN(const Blas blas, Blas::Load(static_cast<int>(job.threads)));
  const auto& hidden = spec.model().mlp().hidden();
  return MakeMlp({hidden.begin(), hidden.end()}, std::move(data), blas);
}

// It points into `tensor`.
paceline_tensor Declared(const ModelTensor& tensor) {
  paceline_tensor declared = {.name = tensor.name.c_str(),
                              .shape = tensor.shape.data(),
                              .rank = static_cast<uint32_t>(tensor.shape.size()),
                              .group = kDenseGroup,
                              .kind = PACELINE_PARAMETER,
                              .deviation = tensor.deviation,
                              .admit_after = tensor.admit_after,
                              .evict_after = tensor.evict_after};
  using enum ModelTensor::Kind;
  if (tensor.kind == kConstant) declared.kind = PACELINE_CONSTANT;
  if (tensor.kind == kTable || tensor.kind == kKeyedTable) {
    declared.kind = tensor.kind == kTable ? PACELINE_TABLE : PACELINE_KEYED_TABLE;
    declared.group = kTableGroup;
  }
  return declared;
}

// Does a worker's tasks with a model.
class TaskLoop {
 public:
  TaskLoop(paceline_trainer* trainer, const pb::JobSpec& spec, Model& model)
      : trainer_(trainer),
        spec_(spec),
        model_(model),
        rows_(trainer),
        optimizer_(BaseOptimizer(spec)),
        steps_(TotalSteps(spec, model.data_size())) {}

  absl::Status Run() {
    RETURN_IF_ERROR(Declare());
    while (true) {
      paceline_task task;
      RETURN_IF_ERROR(CallStatus(paceline_next(trainer_, &task)));
      if (task.kind == PACELINE_FINISH) return Finish(task);
      RETURN_IF_ERROR(task.kind == PACELINE_INITIALIZE ? Initialize(task) : Compute(task));
    }
  }

 private:
  std::array<paceline_optimizer, 2> GroupsAt(double rate) const {
    std::array groups = {optimizer_, optimizer_};
    groups[kDenseGroup].lr = groups[kTableGroup].lr = rate;
    groups[kTableGroup].weight_decay = 0;
    return groups;
  }

  absl::Status Declare() {
    ASSIGN_OR_RETURN(const std::vector<DataSource> files, DataSources(spec_.data()));
    for (const auto& [name, path] : files) {
      RETURN_IF_ERROR(
          CallStatus(paceline_add_source(trainer_, name.c_str(), path.c_str(), /*fixed=*/1)));
    }
    const std::vector<ModelTensor> model_tensors = model_.tensors();
    std::vector<paceline_tensor> tensors;
    tensors.reserve(model_tensors.size());
    uint32_t group_count = 1;
    for (const ModelTensor& tensor : model_tensors) {
      tensors.push_back(Declared(tensor));
      if (tensors.back().group == kTableGroup) group_count = 2;
    }
    const auto groups = GroupsAt(optimizer_.lr);
    const paceline_declaration declaration = {
        .tensors = tensors.data(),
        .groups = groups.data(),
        .tensor_count = static_cast<uint32_t>(tensors.size()),
        .group_count = group_count,
        .clip_grad_norm = spec_.optimizer().clip_grad_norm(),
        .clip_grad_value = spec_.optimizer().clip_grad_value(),
        .data_size = model_.data_size(),
        .batch_size = static_cast<uint64_t>(spec_.batch_size()),
        .steps = steps_,
        .shuffle = model_.shuffled(),
        .drop_last = false,
    };
    offsets_.resize(tensors.size());
    return CallStatus(paceline_declare(trainer_, &declaration, offsets_.data()));
  }

  absl::Status Initialize(const paceline_task& task) {
    model_.Initialize(task.seed, {task.output, offsets_});
    return CallStatus(paceline_complete(trainer_, nullptr));
  }

  absl::Status Compute(const paceline_task& task) {
    Model::MicroBatch micro_batch = {
        task.batch, task.micro_batch, {task.samples, task.sample_count}};
    micro_batch.loaded = [&] { return CallStatus(paceline_loaded(trainer_)); };
    if (task.offer != 0) {
      micro_batch.offer = [&](std::span<const float> part) {
        const auto begin = static_cast<uint64_t>(part.data() - task.output);
        return CallStatus(paceline_offer(trainer_, begin, begin + part.size()));
      };
    }
    ASSIGN_OR_RETURN(
        const std::optional<double> loss,
        model_.Compute(micro_batch, {task.weights, offsets_}, {task.output, offsets_}, rows_));
    if (loss.has_value()) RETURN_IF_ERROR(CallStatus(paceline_log(trainer_, "loss", *loss)));
    RETURN_IF_ERROR(Log(model_.logged()));

    const auto groups =
        GroupsAt(ScheduledRate(spec_.optimizer().schedule(), optimizer_.lr, task.step, steps_));
    const paceline_outcome outcome = {.weight = static_cast<double>(task.sample_count),
                                      .groups = groups.data()};
    return CallStatus(paceline_complete(trainer_, &outcome));
  }

  absl::Status Finish(const paceline_task& task) {
    if (task.chief != 0) {
      ASSIGN_OR_RETURN(const auto results, model_.Evaluate({task.weights, offsets_}, rows_));
      RETURN_IF_ERROR(Log(results));
    }
    return CallStatus(paceline_complete(trainer_, nullptr));
  }

  absl::Status Log(const std::vector<Model::Result>& results) {
    for (const Model::Result& result : results) {
      RETURN_IF_ERROR(CallStatus(paceline_log(trainer_, result.name.c_str(), result.value)));
    }
    return absl::OkStatus();
  }

  paceline_trainer* const trainer_;
  const pb::JobSpec& spec_;
  Model& model_;
  WorkerRows rows_;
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
  const absl::Status connected = CallStatus(paceline_connect(&trainer));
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
