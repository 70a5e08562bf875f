#include "core/model/declaration.h"

#include <fmt/format.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <set>
#include <string_view>

#include "core/base/status_macros.h"
#include "core/spec/limits.h"
#include "proto/protocol.pb.h"

namespace paceline {
namespace {

constexpr size_t kMaxNameBytes = 1024;
constexpr size_t kMaxOptionsBytes = 64 << 10;
constexpr size_t kMaxFingerprintBytes = 4 << 10;

template <typename... Args>
absl::Status Invalid(fmt::format_string<Args...> format, Args&&... args) {
  return absl::InvalidArgumentError(fmt::format(format, std::forward<Args>(args)...));
}

absl::Status CheckCount(std::string_view what, uint64_t count, uint64_t limit) {
  if (count >= 1 && count <= limit) return absl::OkStatus();
  return Invalid("{} is {}, but must be from 1 to {}", what, count, limit);
}

bool IsAmount(double value) { return value >= 0 && value <= std::numeric_limits<float>::max(); }

absl::Status ValidateGroup(const pb::Hyperparameters& group) {
  if (!pb::Hyperparameters::Algorithm_IsValid(group.algorithm())) {
    return Invalid("optimizer {} is unknown", static_cast<int>(group.algorithm()));
  }
  const auto* descriptor = pb::Hyperparameters::descriptor();
  for (int i = 0; i < descriptor->field_count(); ++i) {
    const auto* field = descriptor->field(i);
    if (field->type() != google::protobuf::FieldDescriptor::TYPE_DOUBLE) continue;
    const double value = pb::Hyperparameters::GetReflection()->GetDouble(group, field);
    if (!IsAmount(value)) {
      return Invalid("the optimizer's {} is {}, but must be finite and not negative", field->name(),
                     value);
    }
  }
  if (group.beta1() >= 1 || group.beta2() >= 1) {
    return Invalid("the optimizer's betas are ({}, {}), but must be below 1", group.beta1(),
                   group.beta2());
  }
  if (group.options().size() > kMaxOptionsBytes ||
      group.options().find('\0') != std::string::npos) {
    return Invalid("an optimizer's options must be text of at most {} bytes", kMaxOptionsBytes);
  }
  return absl::OkStatus();
}

// Any other optimizer moves rows that have no gradient.
absl::Status ValidateSparse(const pb::TensorInfo& table, const pb::Hyperparameters& group) {
  using Group = pb::Hyperparameters;
  const bool sparse = (group.algorithm() == Group::ALGORITHM_SGD && group.momentum() == 0) ||
                      (group.algorithm() == Group::ALGORITHM_ADAM && !group.amsgrad()) ||
                      group.algorithm() == Group::ALGORITHM_ADAGRAD;
  if (sparse && group.weight_decay() == 0) return absl::OkStatus();
  return Invalid(
      "{} is a table, which needs SGD without momentum, Adagrad or SparseAdam, and no weight decay",
      table.name());
}

absl::Status ValidateTable(const pb::TensorInfo& table) {
  if (table.shape_size() != 2 || table.dtype() != pb::TensorInfo::DTYPE_F32 ||
      IsKeyed(table) != (table.shape(0) == 0)) {
    return Invalid("the table {} is {} {}, but must be F32 [{}, width]", table.name(),
                   DtypeName(table.dtype()), FormatShape(table), IsKeyed(table) ? "0" : "rows");
  }
  if (!IsAmount(table.deviation())) {
    return Invalid("the deviation of {} must be finite and not negative", table.name());
  }
  return CheckCount("the width of " + table.name(), Width(table), kMaxTableWidth);
}

absl::Status ValidateName(const std::string& name) {
  if (name == "__metadata__") return Invalid("safetensors reserves the name __metadata__");
  return CheckCount("the length of a tensor's name", name.size(), kMaxNameBytes);
}

// Compares the fields that are not repeated.
std::string ScalarDifference(const google::protobuf::Message& a,
                             const google::protobuf::Message& b) {
  const auto* descriptor = a.GetDescriptor();
  for (int i = 0; i < descriptor->field_count(); ++i) {
    const auto* field = descriptor->field(i);
    if (field->is_repeated()) continue;
    std::string in_a;
    std::string in_b;
    google::protobuf::TextFormat::PrintFieldValueToString(a, field, -1, &in_a);
    google::protobuf::TextFormat::PrintFieldValueToString(b, field, -1, &in_b);
    if (in_a != in_b) return fmt::format("{} is {} against {}", field->name(), in_a, in_b);
  }
  return "";
}

absl::Status ValidateStepGroups(const ParameterGroups& groups, const pb::Declaration& declaration) {
  if (groups.size() != declaration.groups_size()) {
    return Invalid("a step has {} parameter groups, but {} were declared", groups.size(),
                   declaration.groups_size());
  }
  for (int i = 0; i < groups.size(); ++i) {
    const pb::Hyperparameters& group = groups[i];
    const pb::Hyperparameters& declared = declaration.groups(i);
    RETURN_IF_ERROR(ValidateGroup(group));
    if (group.algorithm() != declared.algorithm() || group.centered() != declared.centered() ||
        Arrays(group) > Arrays(declared)) {
      return Invalid("parameter group {} needs other optimizer state than it was declared with", i);
    }
  }
  for (const pb::TensorInfo& tensor : declaration.tensors()) {
    if (IsTable(tensor)) RETURN_IF_ERROR(ValidateSparse(tensor, GroupOf(groups, tensor)));
  }
  return absl::OkStatus();
}

absl::Status ValidateReplicated(const pb::Declaration& declaration) {
  if (declaration.steps() > 0 || declaration.clip_grad_norm() > 0 ||
      declaration.clip_grad_value() > 0) {
    return Invalid("replicas announce stages, and clip for themselves");
  }
  if (!HasOwnOptimizer(declaration)) return Invalid("replicas need a group that is their own");
  const auto is_served = [&](const pb::TensorInfo& each) { return IsServed(declaration, each); };
  if (std::ranges::is_partitioned(declaration.tensors(), is_served)) return absl::OkStatus();
  return Invalid("the parameters that the job holds for replicas must be declared first");
}

}  // namespace

absl::Status ValidateTensor(const pb::TensorInfo& tensor) {
  RETURN_IF_ERROR(ValidateName(tensor.name()));
  for (const std::string& alias : tensor.aliases()) RETURN_IF_ERROR(ValidateName(alias));
  if (!pb::TensorInfo::Kind_IsValid(tensor.kind()) ||
      !pb::TensorInfo::Dtype_IsValid(tensor.dtype()) ||
      !pb::TensorInfo::Merge_IsValid(tensor.merge())) {
    return Invalid("{} has an unknown kind or type", tensor.name());
  }
  if (std::cmp_greater(tensor.shape_size(), kMaxRank)) {
    return Invalid("{} has {} dimensions, but the limit is {}", tensor.name(), tensor.shape_size(),
                   kMaxRank);
  }
  if (std::cmp_greater(Elements(tensor), kMaxParameters)) {
    return Invalid("{} has shape {}, but the limit is {} parameters", tensor.name(),
                   FormatShape(tensor), kMaxParameters);
  }
  return IsTable(tensor) ? ValidateTable(tensor) : absl::OkStatus();
}

absl::Status ValidateLoop(const Loop& loop, uint64_t steps) {
  RETURN_IF_ERROR(CheckCount("the data size", loop.data_size, kMaxDataSize));
  RETURN_IF_ERROR(CheckCount("the batch size", loop.batch_size, kMaxBatchSize));
  RETURN_IF_ERROR(CheckCount("the number of steps", steps, kMaxSteps));
  if (loop.BatchesAnEpoch() == 0) {
    return Invalid("drop_last leaves no batch of {} in {} samples", loop.batch_size,
                   loop.data_size);
  }
  return CheckCount("a loop's first batch", loop.batch + 1, loop.BatchesAnEpoch());
}

absl::Status Validate(const pb::Declaration& declaration) {
  RETURN_IF_ERROR(CheckCount("the number of tensors", declaration.tensors_size(), kMaxTensors));
  RETURN_IF_ERROR(
      CheckCount("the number of parameter groups", declaration.groups_size(), kMaxTensors));
  if (declaration.steps() > 0 || declaration.data_size() > 0 || declaration.batch_size() > 0) {
    RETURN_IF_ERROR(ValidateLoop({.data_size = declaration.data_size(),
                                  .batch_size = declaration.batch_size(),
                                  .drop_last = declaration.drop_last()},
                                 declaration.steps()));
  }
  if (!IsAmount(declaration.clip_grad_norm()) || !IsAmount(declaration.clip_grad_value())) {
    return Invalid("a clipping limit must be finite and not negative");
  }
  for (const pb::Hyperparameters& group : declaration.groups()) {
    RETURN_IF_ERROR(ValidateGroup(group));
  }

  RETURN_IF_ERROR(ValidateGroup(declaration.outer()));

  std::set<std::string> names;
  uint64_t parameters = 0;
  for (const pb::TensorInfo& tensor : declaration.tensors()) {
    RETURN_IF_ERROR(ValidateTensor(tensor));
    for (const std::string_view name : ExportedNames(tensor)) {
      if (!names.emplace(name).second) return Invalid("two tensors are named {}", name);
      if (IsKeyed(tensor) && !names.insert(IdsName(name)).second) {
        return Invalid("{} is the name of the ids of {}", IdsName(name), name);
      }
    }
    if (tensor.kind() == pb::TensorInfo::KIND_PARAMETER &&
        tensor.dtype() != pb::TensorInfo::DTYPE_F32 && !HasMasterWeights(tensor)) {
      return Invalid("{} is {}, but only F32, BF16 and F16 are trained", tensor.name(),
                     DtypeName(tensor.dtype()));
    }
    if (tensor.frozen() && (IsTable(tensor) || tensor.kind() == pb::TensorInfo::KIND_BUFFER)) {
      return Invalid("{} is a buffer or a table, and so cannot be frozen", tensor.name());
    }
    if (std::cmp_greater_equal(tensor.group(), declaration.groups_size())) {
      return Invalid("{} is in parameter group {}, of {}", tensor.name(), tensor.group(),
                     declaration.groups_size());
    }
    if (IsTable(tensor)) {
      RETURN_IF_ERROR(ValidateSparse(tensor, GroupOf(declaration.groups(), tensor)));
    }
    parameters += IsKeyed(tensor) ? Width(tensor) : Elements(tensor);
  }
  if (declaration.replicated()) RETURN_IF_ERROR(ValidateReplicated(declaration));
  return CheckCount("the number of parameters", parameters, kMaxParameters);
}

absl::Status ValidateApartFromGroups(const pb::Outcome& outcome,
                                     const pb::Declaration& declaration) {
  if (!IsAmount(outcome.weight())) {
    return Invalid("a micro-batch's weight is {}, but must be finite and not negative",
                   outcome.weight());
  }
  const auto& absent = outcome.absent();
  if (std::ranges::adjacent_find(absent, std::greater_equal()) != absent.end() ||
      (!absent.empty() && std::cmp_greater_equal(*absent.rbegin(), declaration.tensors_size()))) {
    return Invalid("the absent gradients are not an ascending list of the model's tensors");
  }
  if (outcome.has_fingerprint() && outcome.fingerprint().ByteSizeLong() > kMaxFingerprintBytes) {
    return Invalid("a fingerprint has more than {} bytes", kMaxFingerprintBytes);
  }
  if (outcome.logged().size() > kMaxLoggedNames) {
    return Invalid("{} names were logged, but the limit is {}", outcome.logged().size(),
                   kMaxLoggedNames);
  }
  return absl::OkStatus();
}

absl::Status Validate(const pb::Outcome& outcome, const pb::Declaration& declaration) {
  RETURN_IF_ERROR(ValidateApartFromGroups(outcome, declaration));
  return ValidateStepGroups(outcome.groups(), declaration);
}

absl::Status Validate(const pb::OptimizerCall& call, const pb::Declaration& declaration) {
  if (!declaration.replicated()) return Invalid("only a replica may call the job's optimizers");
  if (call.number() == 0) return absl::OkStatus();
  for (const uint32_t tensor : call.tensors()) {
    if (std::cmp_greater_equal(tensor, declaration.tensors_size()) ||
        !(IsTable(InfoOf(declaration, tensor)) ||
          InfoOf(declaration, tensor).kind() == pb::TensorInfo::KIND_PARAMETER)) {
      return Invalid("the job has no optimizer for tensor {}", tensor);
    }
  }
  return ValidateStepGroups(call.groups(), declaration);
}

std::string Difference(const Tensors& a, const Tensors& b) {
  for (int i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (a[i].name() != b[i].name()) {
      return fmt::format("tensor {} is {} against {}", i, a[i].name(), b[i].name());
    }
    if (!std::ranges::equal(a[i].shape(), b[i].shape())) {
      return fmt::format("the shape of {} is {} against {}", a[i].name(), FormatShape(a[i]),
                         FormatShape(b[i]));
    }
    pb::TensorInfo compared = a[i];
    compared.set_frozen(b[i].frozen());
    if (compared.SerializeAsString() != b[i].SerializeAsString()) {
      const std::string difference = ScalarDifference(compared, b[i]);
      return fmt::format("of {}, the {}", a[i].name(),
                         difference.empty() ? "other names differ" : difference);
    }
  }
  if (a.size() == b.size()) return "";
  return fmt::format("the number of tensors is {} against {}", a.size(), b.size());
}

std::string Difference(const ParameterGroups& a, const ParameterGroups& b) {
  if (a.size() != b.size()) {
    return fmt::format("the number of parameter groups is {} against {}", a.size(), b.size());
  }
  for (int i = 0; i < a.size(); ++i) {
    // This runs for every contribution, and reflection is slow.
    if (a[i].SerializeAsString() == b[i].SerializeAsString()) continue;
    return fmt::format("in parameter group {}, {}", i, ScalarDifference(a[i], b[i]));
  }
  return "";
}

std::string Difference(const pb::Declaration& a, const pb::Declaration& b) {
  std::string difference = Difference(a.tensors(), b.tensors());
  if (difference.empty()) difference = Difference(a.groups(), b.groups());
  if (difference.empty()) difference = ScalarDifference(a, b);
  return difference;
}

bool HasOwnOptimizer(const pb::Declaration& declaration) {
  return std::ranges::any_of(declaration.groups(), IsOwn);
}

uint64_t Elements(const pb::TensorInfo& tensor) {
  constexpr uint64_t kTooMany = uint64_t{kMaxParameters} + 1;
  uint64_t elements = 1;
  for (const uint64_t size : tensor.shape()) {
    if (__builtin_mul_overflow(elements, size, &elements)) return kTooMany;
  }
  return std::min(elements, kTooMany);
}

int ElementBytes(pb::TensorInfo::Dtype dtype) {
  constexpr std::array<int, pb::TensorInfo::Dtype_ARRAYSIZE> kSizes = {4, 8, 2, 2, 8, 4,
                                                                       2, 1, 1, 1, 8};
  return kSizes.at(dtype);
}

uint64_t Bytes(const pb::TensorInfo& tensor) {
  return Elements(tensor) * ElementBytes(tensor.dtype());
}

std::string DtypeName(pb::TensorInfo::Dtype dtype) {
  return pb::TensorInfo::Dtype_Name(dtype).substr(std::string_view("DTYPE_").size());
}

std::vector<std::string_view> ExportedNames(const pb::TensorInfo& tensor) {
  if (tensor.hidden()) return {};
  std::vector<std::string_view> names = {tensor.name()};
  names.insert(names.end(), tensor.aliases().begin(), tensor.aliases().end());
  return names;
}

std::string FormatShape(const pb::TensorInfo& tensor) {
  return fmt::format("[{}]", fmt::join(tensor.shape(), ", "));
}

uint32_t Arrays(const pb::Hyperparameters& group) {
  return 1 + (IsOwn(group) ? 0 : kernels::StateArrays(ForKernel(group)));
}

uint32_t DenseArrays(const pb::Declaration& declaration) {
  if (declaration.has_outer()) return Arrays(declaration.outer());
  uint32_t arrays = 1;
  for (const pb::TensorInfo& tensor : declaration.tensors()) {
    if (tensor.kind() != pb::TensorInfo::KIND_PARAMETER) continue;
    arrays = std::max(arrays, Arrays(GroupOf(declaration.groups(), tensor)));
  }
  return arrays;
}

uint32_t Arrays(const pb::Declaration& declaration) {
  uint32_t arrays = Arrays(declaration.outer());
  for (const pb::Hyperparameters& group : declaration.groups()) {
    arrays = std::max(arrays, Arrays(group));
  }
  return arrays;
}

kernels::Hyperparameters ForKernel(const pb::Hyperparameters& group) {
  static_assert(static_cast<int>(kernels::Algorithm::kRmsprop) ==
                pb::Hyperparameters::ALGORITHM_RMSPROP);
  return {.algorithm = static_cast<kernels::Algorithm>(group.algorithm()),
          .lr = group.lr(),
          .weight_decay = group.weight_decay(),
          .momentum = group.momentum(),
          .dampening = group.dampening(),
          .beta1 = group.beta1(),
          .beta2 = group.beta2(),
          .eps = group.eps(),
          .alpha = group.alpha(),
          .lr_decay = group.lr_decay(),
          .initial_accumulator_value = group.initial_accumulator_value(),
          .nesterov = group.nesterov(),
          .amsgrad = group.amsgrad(),
          .centered = group.centered(),
          .maximize = group.maximize()};
}

}  // namespace paceline
