#include "core/spec/job_rules.h"

#include <string>
#include <string_view>
#include <utility>

#include "core/spec/limits.h"
#include "core/spec/s3_url.h"
#include "fmt/core.h"

namespace paceline::spec {
namespace {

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
double CountParameters(const google::protobuf::RepeatedField<int32_t>& hidden) {
  double total = 0;
  double inputs = 0;
  for (const int32_t width : hidden) {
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

void CheckData(const pb::JobSpec& spec, Problems& problems) {
  const pb::ModelSpec& model = spec.model();
  if (model.has_synthetic() && problems.IsGiven("spec.data")) {
    problems.Add("spec.data", "a synthetic model takes no data");
  }
  if (!model.has_mlp() && !model.has_recommender()) return;
  if (problems.IsLeftOut("spec.data")) {
    problems.Add("spec.data",
                 model.has_mlp() ? "is required by model.mlp" : "is required by model.recommender");
  } else if (model.has_mlp() && spec.data().has_csv()) {
    problems.Add("spec.data.csv", "model.mlp reads data.idx");
  } else if (model.has_recommender() && spec.data().has_idx()) {
    problems.Add("spec.data.idx", "model.recommender reads data.csv");
  }
}

void CheckSyntheticTable(const pb::Synthetic::Table& table, const std::string& path,
                         Problems& problems) {
  const bool ever_new = table.distribution() == pb::Synthetic::Table::DISTRIBUTION_NEW;
  if (ever_new && table.has_rows()) {
    problems.Add(path + ".rows", "cannot be given with distribution: new, whose ids never end");
  }
  if (!ever_new && problems.IsKnown(path + ".distribution") && problems.IsLeftOut(path + ".rows")) {
    problems.Add(path + ".rows", "is required without distribution: new");
  }
  if (table.keyed() || !problems.IsKnown(path + ".keyed")) return;
  if (ever_new) problems.Add(path + ".distribution", "new needs keyed: true");
  if (table.admit_after() > 1) problems.Add(path + ".admitAfter", "needs keyed: true");
  if (table.has_evict_after()) problems.Add(path + ".evictAfter", "needs keyed: true");
}

void CheckSynthetic(const pb::Synthetic& model, Problems& problems) {
  constexpr std::string_view kTensors = "spec.model.synthetic.tensors";
  constexpr std::string_view kTables = "spec.model.synthetic.tables";
  double parameters = CountParameters(model);
  CheckSize(parameters, kTensors, problems);
  if (!problems.IsKnown(kTensors) || !problems.IsKnown(kTables)) return;
  if (model.tensors().empty() && model.tables().empty()) {
    problems.Add(kTensors, "must not be empty without tables");
  }
  if (model.tensors_size() + model.tables_size() > kMaxTensors) {
    problems.Add(kTables,
                 fmt::format("a model may have at most {} tensors and tables", kMaxTensors));
  }
  const bool tensors_fit = parameters <= static_cast<double>(kMaxParameters);
  for (int i = 0; i < model.tables_size(); ++i) {
    const pb::Synthetic::Table& table = model.tables(i);
    CheckSyntheticTable(table, fmt::format("{}[{}]", kTables, i), problems);
    if (!table.keyed()) parameters += static_cast<double>(table.rows()) * table.width();
  }
  if (tensors_fit) CheckSize(parameters, kTables, problems);
}

void CheckOptimizerOfTables(const pb::OptimizerSpec& optimizer, Problems& problems) {
  constexpr std::string_view kOthers = "cannot train tables; use sgd, adagrad or adam";
  if (optimizer.has_adamw()) problems.Add("spec.optimizer.adamw", kOthers);
  if (optimizer.has_rmsprop()) problems.Add("spec.optimizer.rmsprop", kOthers);
  if (optimizer.sgd().momentum() != 0) {
    problems.Add("spec.optimizer.sgd.momentum", "must be 0 for a model with tables");
  }
  if (optimizer.adam().amsgrad()) {
    problems.Add("spec.optimizer.adam.amsgrad", "must be false for a model with tables");
  }
}

void CheckBuiltInModel(const pb::JobSpec& spec, Problems& problems) {
  for (const char* path : {"spec.model", "spec.optimizer", "spec.batchSize"}) {
    if (problems.IsLeftOut(path)) problems.Add(path, "is required without workers.command");
  }
  if (spec.has_gpu()) problems.Add("spec.gpu", "needs workers.command: built-in models use CPUs");
  if (spec.has_script_rules()) problems.Add("spec.scriptRules", "needs workers.command");
  const bool synthetic = spec.model().has_synthetic();
  if (problems.IsLeftOut("spec.epochs") && problems.IsLeftOut("spec.steps")) {
    problems.Add("spec", synthetic ? "needs steps" : "needs epochs or steps");
  } else if (problems.IsGiven("spec.epochs") && problems.IsGiven("spec.steps")) {
    problems.Add("spec.steps", "cannot be given with epochs; choose one");
  } else if (synthetic && problems.IsGiven("spec.epochs")) {
    problems.Add("spec.epochs", "a synthetic model has no data to pass over; use steps");
  }
  CheckData(spec, problems);
  if (spec.has_batch_size() && spec.micro_batches() > spec.batch_size()) {
    problems.Add("spec.microBatches", fmt::format("must be at most batchSize ({}), not {}",
                                                  spec.batch_size(), spec.micro_batches()));
  }
  const pb::ModelSpec& model = spec.model();
  CheckSize(CountParameters(model.mlp().hidden()), "spec.model.mlp.hidden", problems);
  CheckSize(CountParameters(model.recommender().hidden()), "spec.model.recommender.hidden",
            problems);
  if (synthetic) CheckSynthetic(model.synthetic(), problems);
  if (model.has_recommender() || !model.synthetic().tables().empty()) {
    CheckOptimizerOfTables(spec.optimizer(), problems);
  }
}

void CheckUrl(const std::string& url, const char* path, Problems& problems) {
  const absl::Status parsed = ParseS3Url(url).status();
  if (!parsed.ok()) problems.Add(path, std::string(parsed.message()));
}

void CheckUrls(const pb::JobSpec& spec, Problems& problems) {
  if (IsS3Url(spec.init_from())) CheckUrl(spec.init_from(), "spec.initFrom", problems);
  if (!spec.storage().has_url()) return;
  CheckUrl(spec.storage().url(), "spec.storage.url", problems);
  for (const char* path :
       {"spec.storage.claimName", "spec.storage.size", "spec.storage.storageClassName"}) {
    if (problems.IsGiven(path))
      problems.Add(path, "cannot be given with url, which needs no claim");
  }
}

void CheckServers(const pb::JobSpec& spec, Problems& problems) {
  const bool needed = spec.strategy() == pb::STRATEGY_PS || spec.strategy() == pb::STRATEGY_HYBRID;
  if (needed && spec.parameter_servers().replicas() == 0) {
    problems.Add("spec.parameterServers.replicas",
                 "must be at least 1 with strategy ps or hybrid; allreduce needs no servers");
  }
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
      problems.IsLeftOut("spec.optimizer.baseBatchSize")) {
    problems.Add("spec.optimizer.lrScaling",
                 "needs baseBatchSize, the batch size that lr was tuned for");
  }
}

void CheckMode(const pb::JobSpec& spec, Problems& problems) {
  if (!problems.IsKnown("spec.mode")) return;
  if (spec.gradients() != pb::GRADIENT_FORMAT_FP32 && spec.mode() != pb::MODE_SYNC) {
    problems.Add("spec.gradients", "must be fp32, unless the mode is sync");
  }
  if (spec.state_copies() > 1 && (spec.mode() == pb::MODE_ASYNC || spec.mode() == pb::MODE_EASGD)) {
    problems.Add("spec.stateCopies", "must be 1, unless the mode is sync or diloco");
  }
  for (const auto& [mode, name] :
       {std::pair(pb::MODE_ASYNC, "async"), std::pair(pb::MODE_EASGD, "easgd"),
        std::pair(pb::MODE_DILOCO, "diloco")}) {
    const std::string path = fmt::format("spec.{}", name);
    if (spec.mode() != mode && problems.IsGiven(path)) {
      problems.Add(path, fmt::format("needs mode: {}", name));
    }
  }
  if (spec.mode() == pb::MODE_SYNC) return;
  if (spec.strategy() == pb::STRATEGY_ALLREDUCE || spec.strategy() == pb::STRATEGY_HYBRID) {
    problems.Add("spec.strategy", "must be ps or auto, unless the mode is sync");
  } else if (spec.strategy() == pb::STRATEGY_AUTO && spec.parameter_servers().replicas() == 0) {
    problems.Add("spec.parameterServers.replicas", "must be at least 1, unless the mode is sync");
  }
  if (spec.mode() == pb::MODE_ASYNC && spec.async().push() == pb::AsyncSpec::PUSH_GRADIENT) return;
  const bool recommender = spec.model().has_recommender();
  if (recommender || !spec.model().synthetic().tables().empty()) {
    problems.Add(recommender ? "spec.model.recommender" : "spec.model.synthetic.tables",
                 "has tables, which need mode: sync, or async with push: gradient");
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

void CheckUpload(const pb::Workers& workers, Problems& problems) {
  if (workers.has_upload() && workers.command().empty() &&
      problems.IsKnown("spec.workers.command")) {
    problems.Add("spec.workers.upload", "needs workers.command, which is run in it");
  }
  if (workers.has_requirements() && problems.IsLeftOut("spec.workers.upload")) {
    problems.Add("spec.workers.requirements", "needs workers.upload, which holds that file");
  }
}

void CheckProfile(const pb::ProfileSpec::Range& range, Problems& problems) {
  if (range.has_from() && range.has_to() && range.to() < range.from()) {
    problems.Add("spec.profile.range.to", "must be at least `from`");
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
  CheckServers(spec, problems);
  CheckUrls(spec, problems);
  CheckUpload(spec.workers(), problems);
  CheckProfile(spec.profile().range(), problems);
  CheckMode(spec, problems);
  CheckStorage(problems);
}

}  // namespace paceline::spec
