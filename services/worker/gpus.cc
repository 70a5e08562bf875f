#include "services/worker/gpus.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "core/base/status_macros.h"
#include "trainer/gpu/gpu.h"

namespace paceline {
namespace {

using trainer::kGpuShortageVariable;

bool MayUseGpus(const pb::JobSpec& spec) {
  const bool stand_in = std::getenv("PACELINE_DEVICE_LIBRARY") != nullptr;
  return !spec.workers().command().empty() && !stand_in;
}

std::string DescribeShortage(uint64_t trainers, size_t gpus) {
  return fmt::format(
      "too few GPUs: {} trainers on this machine need one each, and {} {}. Run fewer workers or "
      "trainers here, or set spec.gpu.shared to let them take turns",
      trainers,
      std::getenv(kVisibleGpusVariable) == nullptr ? "it has" : "CUDA_VISIBLE_DEVICES allows",
      gpus);
}

// The others stay visible, for NCCL to copy straight to them. MIG has no such copies, and there
// CUDA would choose one instance of the list by itself.
std::string ListWithFirst(size_t own, std::vector<VisibleGpu> gpus) {
  if (gpus[own].is_instance()) return gpus[own].name;
  std::ranges::rotate(gpus, gpus.begin() + static_cast<ptrdiff_t>(own));
  std::vector<std::string> names;
  for (const VisibleGpu& gpu : gpus) {
    if (!gpu.is_instance()) names.push_back(gpu.name);
  }
  return fmt::format("{}", fmt::join(names, ","));
}

}  // namespace

absl::Status Gpus::CheckRoomFor(uint64_t trainers, const pb::JobSpec& spec) {
  if (!spec.has_gpu() || !MayUseGpus(spec)) return absl::OkStatus();
  const auto& gpus = Visible();
  if (!gpus.ok()) {
    return absl::FailedPreconditionError(
        fmt::format("the job asks for a GPU, but {}", std::string(gpus.status().message())));
  }
  if (spec.gpu().shared() || first_ + trainers <= gpus->size()) return absl::OkStatus();
  return absl::FailedPreconditionError(DescribeShortage(first_ + trainers, gpus->size()));
}

absl::StatusOr<Gpus::Variables> Gpus::Assign(uint32_t trainer, const pb::JobSpec& spec) {
  if (seats_ == 0) seats_ = std::max(spec.workers().trainers(), 1);
  RETURN_IF_ERROR(CheckRoomFor(seats_, spec));
  // Without a GPU, a program that wants one hears why from CUDA.
  if (!MayUseGpus(spec) || !Visible().ok()) return Variables{};

  const std::vector<VisibleGpu>& gpus = *Visible();
  const uint64_t place = uint64_t{first_} + trainer % seats_;
  const size_t own = place % gpus.size();
  Variables variables = {{kVisibleGpusVariable, ListWithFirst(own, gpus)},
                         {kGpuShortageVariable, std::nullopt}};
  // NCCL refuses two ranks with one host and one PCI address, as two slices of a card have. Taken
  // for different hosts, they are joined by sockets.
  if (gpus[own].is_instance()) variables["NCCL_HOSTID"] = gpus[own].name;
  if (place >= gpus.size() && !spec.gpu().shared()) {
    // It may well be a program for the CPU, so this is an error only once it opens the GPU.
    variables[kGpuShortageVariable] = DescribeShortage(uint64_t{first_} + seats_, gpus.size());
  } else if (const std::optional<Nvml::Device>& device = gpus[own].device) {
    const std::scoped_lock lock(mutex_);
    assigned_[trainer] = *device;
  }
  return variables;
}

std::vector<GpuMemory> Gpus::Memory() const {
  std::unique_lock lock(mutex_);
  const std::map<uint32_t, Nvml::Device> assigned = assigned_;
  lock.unlock();  // The event loop must not wait for the driver.

  std::vector<GpuMemory> readings;
  for (const auto& [trainer, device] : assigned) {
    if (const std::optional<Nvml::Memory> memory = nvml_->MemoryOf(device)) {
      readings.push_back({trainer, device.uuid, memory->used_bytes, memory->total_bytes});
    }
  }
  return readings;
}

const absl::StatusOr<std::vector<VisibleGpu>>& Gpus::Visible() {
  if (!visible_) visible_ = Discover();
  return *visible_;
}

absl::StatusOr<std::vector<VisibleGpu>> Gpus::Discover() {
  ASSIGN_OR_RETURN(nvml_, Nvml::Load());
  ASSIGN_OR_RETURN(const std::vector<Nvml::Device> devices, nvml_->Devices());
  std::vector<VisibleGpu> gpus = VisibleGpus(devices);
  if (!gpus.empty()) return gpus;

  const char* list = std::getenv(kVisibleGpusVariable);
  if (list == nullptr || devices.empty()) {
    return absl::NotFoundError(
        "the NVIDIA driver finds no GPU to use; see what nvidia-smi -L says");
  }
  return absl::NotFoundError(
      fmt::format("{}=\"{}\" allows none of this machine's {}; correct it or unset it",
                  kVisibleGpusVariable, list, devices.size()));
}

}  // namespace paceline
