#include "operator/reconcile/gpus.h"

#include <fmt/core.h>

#include <string>

#include "absl/strings/numbers.h"
#include "core/base/status_macros.h"
#include "core/spec/limits.h"

namespace paceline::kube {
namespace {

constexpr const char* kNvidiaDevicesVariable = "NVIDIA_VISIBLE_DEVICES";

// NVIDIA's device plugin has other names for a GPU's time slices and MIG instances.
bool IsGpuResource(const std::string& name) {
  return name == "nvidia.com/gpu" || name == "nvidia.com/gpu.shared" ||
         name.starts_with("nvidia.com/mig-");
}

absl::StatusOr<int64_t> GpuLimit(const Json& container) {
  int64_t gpus = 0;
  for (const auto& [name, quantity] : At(container, "resources", "limits").items()) {
    if (!IsGpuResource(name)) continue;
    const std::string text = quantity.is_string() ? quantity.get<std::string>() : Dump(quantity);
    uint32_t count = 0;
    if (!absl::SimpleAtoi(text, &count)) {
      return absl::InvalidArgumentError(
          fmt::format("spec.workers.template: the limit {} must be a whole number, not {}", name,
                      Dump(quantity)));
    }
    gpus += count;
  }
  return gpus;
}

// A ResourceClaim may bring any number of GPUs, which only the worker can count.
bool HasResourceClaims(const Json& container) {
  return !At(container, "resources", "claims").empty();
}

}  // namespace

absl::Status FollowGpuLimit(const Json& container, pb::JobSpec& spec) {
  ASSIGN_OR_RETURN(const int64_t gpus, GpuLimit(container));
  if (gpus == 0) {
    if (!spec.has_gpu() || HasResourceClaims(container)) return absl::OkStatus();
    return absl::InvalidArgumentError(fmt::format(
        "spec.gpu: the workers have no GPU; give the container {} of spec.workers.template a limit "
        "of nvidia.com/gpu",
        TextAt(container, "name")));
  }
  if (spec.workers().command().empty()) {
    return absl::InvalidArgumentError(
        "spec.workers.template: a built-in model trains on the CPU; take out the limit of GPUs, or "
        "give workers.command");
  }
  if (!spec.workers().has_trainers()) {
    if (gpus > kMaxTrainersPerWorker) {
      return absl::InvalidArgumentError(
          fmt::format("spec.workers.template: a worker has at most {} trainers, too few for {} "
                      "GPUs; use more workers with fewer each",
                      kMaxTrainersPerWorker, gpus));
    }
    spec.mutable_workers()->set_trainers(static_cast<int32_t>(gpus));
  }
  if (spec.workers().trainers() > gpus && !spec.gpu().shared()) {
    return absl::InvalidArgumentError(fmt::format(
        "spec.workers.trainers: too few GPUs: {} trainers need one each, and a worker's limit is "
        "{}. Raise the limit, leave out workers.trainers, or set spec.gpu.shared to let them take "
        "turns",
        spec.workers().trainers(), gpus));
  }
  spec.mutable_gpu();
  return absl::OkStatus();
}

void HideUnclaimedGpus(Json& container) {
  // The device plugin grants GPUs through the same variable, and ours would override it.
  for (const auto& [name, quantity] : At(container, "resources", "limits").items()) {
    if (name.starts_with("nvidia.com/") && quantity != 0 && quantity != "0") return;
  }
  if (HasResourceClaims(container)) return;
  if (!Find(At(container, "env"), "name", kNvidiaDevicesVariable).is_null()) return;
  container["env"].push_back({{"name", kNvidiaDevicesVariable}, {"value", "void"}});
}

}  // namespace paceline::kube
