#include "core/model/mode.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/model/declaration.h"
#include "core/model/placement.h"

namespace paceline {
namespace {

// A checkpoint that leaves frozen weights out depends on the first one, which then stays for good.
// That pays only if they are a fair part of the model.
constexpr uint64_t kLeastFrozenDivisor = 8;

// Leaves `frozen` only on tensors of which holders would notice any change.
void SettleFrozen(pb::Declaration& declaration, const pb::JobSpec& spec) {
  uint64_t all = 0;
  uint64_t frozen = 0;
  for (pb::TensorInfo& tensor : *declaration.mutable_tensors()) {
    if (IsTable(tensor)) continue;
    const bool changes_unseen =
        StepsLocally(spec) ||
        (IsOwn(GroupOf(declaration.groups(), tensor)) && !declaration.replicated());
    tensor.set_frozen(tensor.kind() == pb::TensorInfo::KIND_CONSTANT ||
                      (tensor.frozen() && !changes_unseen));
    all += Bytes(tensor);
    if (tensor.frozen()) frozen += Bytes(tensor);
  }
  if (frozen > all / kLeastFrozenDivisor) return;
  for (pb::TensorInfo& tensor : *declaration.mutable_tensors()) tensor.clear_frozen();
}

absl::StatusOr<pb::Declaration> CheckReplicas(pb::Declaration declaration,
                                              const pb::JobSpec& spec) {
  if (spec.mode() != pb::MODE_SYNC) {
    return absl::InvalidArgumentError("trainers can be replicas only in `mode: sync`");
  }
  const bool on_servers = Decide(spec.strategy(), declaration) == pb::STRATEGY_PS;
  if (declaration.resident() && (on_servers || IsServed(declaration, declaration.tensors(0)))) {
    return absl::InvalidArgumentError(
        on_servers ? "a model cannot be resident under `strategy: ps`"
                   : "the replicas of a resident model run all its dense parameters' optimizers");
  }
  return declaration;
}

}  // namespace

absl::StatusOr<pb::Declaration> Adapt(pb::Declaration declaration, const pb::JobSpec& spec) {
  declaration.clear_outer();
  declaration.clear_local_steps();
  SettleFrozen(declaration, spec);
  if (spec.has_gpu() && !declaration.on_gpu()) {
    return absl::InvalidArgumentError(
        "the job asks for a GPU, but the model is on the CPU. Call model.cuda() before "
        "distribute(), or take out `gpu` and any nvidia.com/gpu limit");
  }
  if (declaration.resident() && (spec.mode() != pb::MODE_SYNC || !HasOwnOptimizer(declaration))) {
    return absl::InvalidArgumentError(
        "a model can be resident only in `mode: sync`, with a trainer's own optimizer");
  }
  if (declaration.resident() && spec.gradients() != pb::GRADIENT_FORMAT_FP32) {
    return absl::InvalidArgumentError(
        "GPUs all-reduce only in fp32: take out `gradients`, or use `strategy: ps`");
  }
  if (declaration.replicated()) return CheckReplicas(std::move(declaration), spec);
  if (!StepsLocally(spec)) {
    if (!HasOwnOptimizer(declaration) || Decide(spec.strategy(), declaration) != pb::STRATEGY_PS) {
      return declaration;
    }
    return absl::InvalidArgumentError(
        fmt::format("servers cannot run a trainer's own optimizer: use `{}`",
                    IsAsynchronous(spec) ? "async.push: delta" : "strategy: allreduce"));
  }
  const auto table = std::ranges::find_if(declaration.tensors(), IsTable);
  if (table != declaration.tensors().end()) {
    return absl::InvalidArgumentError(
        fmt::format("{} is a table, which needs `mode: sync`, or `async` with `push: gradient`",
                    table->name()));
  }

  // A push is the opposite of a change, so that it can stand for a gradient.
  pb::Hyperparameters& outer = *declaration.mutable_outer();
  outer.set_lr(1);
  if (spec.mode() != pb::MODE_DILOCO) return declaration;
  outer.set_lr(spec.diloco().outer_lr());
  outer.set_momentum(spec.diloco().outer_momentum());
  outer.set_nesterov(outer.momentum() > 0);
  declaration.set_local_steps(declaration.steps());
  declaration.set_steps(Rounds(declaration.steps(), RoundLength(spec)));
  return declaration;
}

}  // namespace paceline
