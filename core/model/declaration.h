// Checks on what trainers say. Whatever passes here is safe to lay out and to compute with.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/model/sample_order.h"
#include "kernels/optimizer.h"
#include "proto/model.pb.h"

namespace paceline {

namespace pb {
class OptimizerCall;
}  // namespace pb

using Tensors = google::protobuf::RepeatedPtrField<pb::TensorInfo>;
using ParameterGroups = google::protobuf::RepeatedPtrField<pb::Hyperparameters>;

inline constexpr size_t kMaxLoggedNames = 256;
inline constexpr uint64_t kMaxTableWidth = 1 << 20;

absl::Status Validate(const pb::Declaration& declaration);
absl::Status ValidateTensor(const pb::TensorInfo& tensor);
absl::Status ValidateLoop(const Loop& loop, uint64_t steps);
// For the outcome of a micro-batch, with its groups filled in.
absl::Status Validate(const pb::Outcome& outcome, const pb::Declaration& declaration);
absl::Status ValidateApartFromGroups(const pb::Outcome& outcome,
                                     const pb::Declaration& declaration);
absl::Status Validate(const pb::OptimizerCall& call, const pb::Declaration& declaration);

// Each names the first difference, as "<what> is <a's> against <b's>", or is empty.
std::string Difference(const pb::Declaration& a, const pb::Declaration& b);
std::string Difference(const Tensors& a, const Tensors& b);
std::string Difference(const ParameterGroups& a, const ParameterGroups& b);

inline const pb::TensorInfo& InfoOf(const pb::Declaration& declaration, size_t tensor) {
  return declaration.tensors(static_cast<int>(tensor));
}
inline const pb::Hyperparameters& GroupOf(const ParameterGroups& groups,
                                          const pb::TensorInfo& tensor) {
  return groups[static_cast<int>(tensor.group())];
}

inline bool IsKeyed(const pb::TensorInfo& tensor) {
  return tensor.kind() == pb::TensorInfo::KIND_KEYED_TABLE;
}
inline bool IsTable(const pb::TensorInfo& tensor) {
  return tensor.kind() == pb::TensorInfo::KIND_TABLE || IsKeyed(tensor);
}
inline uint64_t Width(const pb::TensorInfo& table) { return table.shape(1); }
// What a keyed table's ids are called in the model's file.
inline std::string IdsName(std::string_view table) { return std::string(table) + ".ids"; }

inline bool IsOwn(const pb::Hyperparameters& group) {
  return group.algorithm() == pb::Hyperparameters::ALGORITHM_OWN;
}
bool HasOwnOptimizer(const pb::Declaration& declaration);
// Whether holders alone change the weights, so that a new one can catch up while steps go on.
inline bool CanCatchUp(const pb::Declaration& declaration) {
  return !HasOwnOptimizer(declaration) && !declaration.replicated();
}
// Whether the model has it in 16 bits, and the flat arrays as floats.
inline bool HasMasterWeights(const pb::TensorInfo& tensor) {
  return tensor.kind() == pb::TensorInfo::KIND_PARAMETER &&
         (tensor.dtype() == pb::TensorInfo::DTYPE_BF16 ||
          tensor.dtype() == pb::TensorInfo::DTYPE_F16);
}
// Whether it lives on the trainers' GPUs. The worker sees it only when the state is saved.
inline bool IsResident(const pb::Declaration& declaration, const pb::TensorInfo& tensor) {
  return declaration.resident() && tensor.kind() == pb::TensorInfo::KIND_PARAMETER &&
         IsOwn(GroupOf(declaration.groups(), tensor));
}
// Whether trainers are replicas, and call on holders to run its optimizer.
inline bool IsServed(const pb::Declaration& declaration, const pb::TensorInfo& tensor) {
  return declaration.replicated() && tensor.kind() == pb::TensorInfo::KIND_PARAMETER &&
         !IsOwn(GroupOf(declaration.groups(), tensor));
}

// Saturates just past the limit on parameters.
uint64_t Elements(const pb::TensorInfo& tensor);
int ElementBytes(pb::TensorInfo::Dtype dtype);
uint64_t Bytes(const pb::TensorInfo& tensor);
// "F32"
std::string DtypeName(pb::TensorInfo::Dtype dtype);
// Those under which it is in the model's file.
std::vector<std::string_view> ExportedNames(const pb::TensorInfo& tensor);
// "[256, 784]"
std::string FormatShape(const pb::TensorInfo& tensor);

// How many arrays the job keeps, of weights and the optimizer's state: for a group's tensors, for
// all that are not tables, and for any.
uint32_t Arrays(const pb::Hyperparameters& group);
uint32_t DenseArrays(const pb::Declaration& declaration);
uint32_t Arrays(const pb::Declaration& declaration);

kernels::Hyperparameters ForKernel(const pb::Hyperparameters& group);

}  // namespace paceline
