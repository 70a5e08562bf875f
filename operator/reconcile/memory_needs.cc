#include "operator/reconcile/memory_needs.h"

#include <algorithm>
#include <initializer_list>

#include "core/model/declaration.h"
#include "core/runtime/identity.h"
#include "core/spec/job_spec.h"
#include "tools/planning/forecast.h"

namespace paceline::kube {
namespace {

// Only what decides how many arrays of state it has.
pb::Hyperparameters ShapeOf(const pb::OptimizerSpec& optimizer) {
  pb::Hyperparameters group;
  if (optimizer.has_adam() || optimizer.has_adamw()) {
    group.set_algorithm(pb::Hyperparameters::ALGORITHM_ADAM);
  }
  if (optimizer.has_adagrad()) group.set_algorithm(pb::Hyperparameters::ALGORITHM_ADAGRAD);
  if (optimizer.has_rmsprop()) group.set_algorithm(pb::Hyperparameters::ALGORITHM_RMSPROP);
  group.set_amsgrad(optimizer.adam().amsgrad() || optimizer.adamw().amsgrad());
  group.set_centered(optimizer.rmsprop().centered());
  group.set_momentum(std::max(optimizer.sgd().momentum(), optimizer.rmsprop().momentum()));
  return group;
}

pb::Declaration Sketch(const pb::JobSpec& spec) {
  pb::Declaration model;
  *model.add_groups() = ShapeOf(spec.optimizer());
  const auto add = [&](const auto& shape) -> pb::TensorInfo& {
    pb::TensorInfo& tensor = *model.add_tensors();
    tensor.set_name(std::to_string(model.tensors_size()));
    tensor.mutable_shape()->Assign(shape.begin(), shape.end());
    return tensor;
  };
  using Shape = std::initializer_list<int64_t>;
  for (const auto& tensor : spec.model().synthetic().tensors()) add(tensor.shape());
  for (const auto& table : spec.model().synthetic().tables()) {
    if (!table.keyed())
      add(Shape{table.rows(), table.width()}).set_kind(pb::TensorInfo::KIND_TABLE);
  }
  // The widths of the input and the output are in the data.
  int64_t inputs = 1;
  for (const int64_t width :
       spec.model().has_mlp() ? spec.model().mlp().hidden() : spec.model().recommender().hidden()) {
    add(Shape{width, std::exchange(inputs, width)});
  }
  add(Shape{inputs});
  return model;
}

}  // namespace

int64_t RequestFor(uint64_t need) {
  constexpr uint64_t kMebibyte = 1 << 20;
  constexpr uint64_t kLargest = uint64_t{1} << 50;
  return static_cast<int64_t>((std::min(need, kLargest) + kMebibyte - 1) / kMebibyte * kMebibyte);
}

std::map<std::string, int64_t> EstimateRequests(const pb::JobSpec& spec) {
  const pb::Declaration model = Sketch(spec);
  if (!Validate(model).ok()) return {};
  const pb::Forecast forecast = Forecast(ProspectOf(model, Resolve(spec), {}, /*one_host=*/false));
  std::map<std::string, int64_t> requests;
  for (const pb::Role role : {pb::ROLE_COORDINATOR, pb::ROLE_PS, pb::ROLE_WORKER}) {
    requests[std::string(RoleName(role))] = RequestFor(PeakOf(role, forecast));
  }
  return requests;
}

}  // namespace paceline::kube
