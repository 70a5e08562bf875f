#include "core/spec/job_rules.h"

#include "core/spec/limits.h"
#include "fmt/core.h"

namespace paceline::spec {
namespace {

// Neither given nor meant by a misspelt name.
bool IsLeftOut(const Problems& problems, std::string_view path) {
  return !problems.IsGiven(path) && problems.IsKnown(path);
}

// Parameters are counted in doubles, which cannot overflow here and are exact up to the limit.
double CountParameters(const pb::Synthetic& model) {
  double total = 0;
  for (const pb::Synthetic::Tensor& tensor : model.tensors()) {
    double size = 1;
    for (const int64_t extent : tensor.shape()) size *= static_cast<double>(extent);
    total += size;
  }
  return total;
}

// Leaves out the first and last layer's weights, whose sizes depend on the data.
double CountParameters(const pb::Mlp& model) {
  double total = 0;
  double inputs = 0;
  for (const int32_t width : model.hidden()) {
    total += (inputs + 1) * width;
    inputs = width;
  }
  return total;
}

void CheckSize(double parameters, std::string_view path, Problems& problems) {
  if (parameters > static_cast<double>(kMaxParameters)) {
    problems.Add(path, fmt::format("a model may have at most {} parameters, not {}", kMaxParameters,
                                   parameters));
  }
}

void CheckOwnProgram(const pb::Workers& workers, Problems& problems) {
  if (workers.command(0).empty()) {
    problems.Add("spec.workers.command", "must start with a program's name");
  }
  for (const char* path : {"spec.model", "spec.data", "spec.optimizer", "spec.batchSize",
                           "spec.epochs", "spec.steps"}) {
    if (problems.IsGiven(path)) {
      problems.Add(path, "cannot be given with workers.command, whose program decides it");
    }
  }
}

void CheckBuiltInModel(const pb::JobSpec& spec, Problems& problems) {
  for (const char* path : {"spec.model", "spec.optimizer", "spec.batchSize"}) {
    if (IsLeftOut(problems, path)) problems.Add(path, "is required without workers.command");
  }
  const bool synthetic = spec.model().has_synthetic();
  if (IsLeftOut(problems, "spec.epochs") && IsLeftOut(problems, "spec.steps")) {
    problems.Add("spec", synthetic ? "needs steps" : "needs epochs or steps");
  } else if (problems.IsGiven("spec.epochs") && problems.IsGiven("spec.steps")) {
    problems.Add("spec.steps", "cannot be given with epochs; choose one");
  } else if (synthetic && problems.IsGiven("spec.epochs")) {
    problems.Add("spec.epochs", "a synthetic model has no data to pass over; use steps");
  }
  if (spec.model().has_mlp() && IsLeftOut(problems, "spec.data")) {
    problems.Add("spec.data", "is required by model.mlp");
  }
  if (synthetic && problems.IsGiven("spec.data")) {
    problems.Add("spec.data", "a synthetic model takes no data");
  }
  if (spec.has_batch_size() && spec.micro_batches() > spec.batch_size()) {
    problems.Add("spec.microBatches", fmt::format("must be at most batchSize ({}), not {}",
                                                  spec.batch_size(), spec.micro_batches()));
  }
  CheckSize(CountParameters(spec.model().mlp()), "spec.model.mlp.hidden", problems);
  CheckSize(CountParameters(spec.model().synthetic()), "spec.model.synthetic.tensors", problems);
}

void CheckOptimizer(const pb::OptimizerSpec& optimizer, Problems& problems) {
  const pb::Sgd& sgd = optimizer.sgd();
  if (sgd.nesterov() && sgd.momentum() == 0 && problems.IsKnown("spec.optimizer.sgd.momentum")) {
    problems.Add("spec.optimizer.sgd.nesterov", "needs a momentum above 0");
  }
  if (sgd.nesterov() && sgd.dampening() != 0) {
    problems.Add("spec.optimizer.sgd.dampening", "must be 0 with nesterov");
  }
  if (optimizer.lr_scaling() != pb::OptimizerSpec::LR_SCALING_NONE &&
      IsLeftOut(problems, "spec.optimizer.baseBatchSize")) {
    problems.Add("spec.optimizer.lrScaling",
                 "needs baseBatchSize, the batch size that lr was tuned for");
  }
}

void CheckStorage(Problems& problems) {
  if (!problems.IsGiven("spec.storage.claimName")) return;
  for (const char* path : {"spec.storage.size", "spec.storage.storageClassName"}) {
    if (problems.IsGiven(path)) {
      problems.Add(path, "cannot be given with claimName, whose claim is already made");
    }
  }
}

}  // namespace

void CheckJobRules(const pb::JobSpec& spec, Problems& problems) {
  if (!problems.IsGiven("spec")) return;
  if (problems.IsKnown("spec.workers.command") && !spec.workers().command().empty()) {
    CheckOwnProgram(spec.workers(), problems);
  } else if (problems.IsKnown("spec.workers.command") || problems.IsGiven("spec.model")) {
    CheckBuiltInModel(spec, problems);
  }
  CheckOptimizer(spec.optimizer(), problems);
  CheckStorage(problems);
}

}  // namespace paceline::spec
