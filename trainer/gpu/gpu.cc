#include "trainer/gpu/gpu.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "trainer/gpu/library.h"
#include "trainer/guard.h"

namespace paceline::trainer {
namespace {

constexpr Duration kAliveInterval = std::chrono::milliseconds(200);

std::unique_ptr<device::Device> OpenOwnDevice(int ordinal) {
  if (const char* shortage = std::getenv(kGpuShortageVariable)) throw std::runtime_error(shortage);
  return OpenDevice(DeviceLibraryPath(), ordinal);
}

}  // namespace

Gpu::Gpu(int ordinal, Channel& channel) : channel_(channel), device_(OpenOwnDevice(ordinal)) {}

void Gpu::Declare(const paceline_declaration& declaration, std::span<const uint64_t> offsets,
                  uint32_t micro_batches) {
  std::vector<Gradients::Parameter> parameters(declaration.tensor_count);
  std::vector<Range> resident(declaration.tensor_count);
  for (uint32_t i = 0; i < declaration.tensor_count; ++i) {
    const paceline_tensor& tensor = declaration.tensors[i];
    if (tensor.kind != PACELINE_PARAMETER) continue;
    const uint64_t floats =
        std::accumulate(tensor.shape, tensor.shape + tensor.rank, uint64_t{1}, std::multiplies());
    parameters[i] = {.name = tensor.name,
                     .place = Range{offsets[i], offsets[i] + floats},
                     .resident = declaration.resident != 0 &&
                                 declaration.groups[tensor.group].algorithm == PACELINE_OWN};
    if (parameters[i].resident) resident[i] = {offsets[i], offsets[i] + floats};
  }
  const auto offer = [this](Range bucket) { channel_.Send(EncodeOffer(bucket.begin, bucket.end)); };
  // As many as a whole step takes, which is what the plan counts.
  const uint32_t arrays = std::bit_width(std::max(micro_batches, 1U));
  gradients_ = std::make_unique<Gradients>(*device_, std::move(parameters), arrays, offer);
  if (declaration.resident != 0) {
    collective_ = std::make_unique<device::Collective>(*device_, resident);
  }
}

void Gpu::SetMean(float* mean, device::Stream stream) {
  mean_ = mean;
  mean_stream_ = stream;
}

void Gpu::Attend(const Task& meeting) {
  Require(collective_ != nullptr, "the worker takes the model for resident, but it is not");
  if (meeting.kind == kReduce) return channel_.Send(EncodeReduced(Reduce(meeting)));
  // One rank alone needs no NCCL, and the worker only needs something to pass on.
  const std::string address = meeting.reduction.ranks > 1 ? collective_->MakeAddress() : "alone";
  const paceline_outcome outcome{.data = address.data(), .data_bytes = address.size()};
  channel_.Send(EncodeOutcome(&outcome, 0, 0, {}));
}

device::Reduced Gpu::Reduce(const Task& task) {
  Require(mean_ != nullptr, "a resident model needs paceline_gpu_set_mean() before its first step");
  const device::Reduction& reduction = task.reduction;
  std::vector<const float*> held(reduction.shares.size());
  for (uint32_t i = 0; i < held.size(); ++i) {
    if (reduction.shares[i].rank != reduction.rank) continue;
    held[i] = gradients_->Find(task.step, i);
    Require(held[i] != nullptr, "the worker has asked for a gradient that this trainer lacks");
  }
  Time next_sign = std::chrono::steady_clock::now() + kAliveInterval;
  // All that the worker sends during a reduction is a cancellation, which Next() will pass over.
  const auto goes_on = [&] {
    if (channel_.HasNews()) return false;
    if (const Time now = std::chrono::steady_clock::now(); now >= next_sign) {
      next_sign = now + kAliveInterval;
      return Guarded([&] { channel_.Send(EncodeAlive()); }) == 0;
    }
    return true;
  };
  return collective_->Reduce(reduction, held, mean_, mean_stream_, goes_on);
}

}  // namespace paceline::trainer
