// All that a trainer does with its GPU, through whichever device library it loads.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "trainer/channel.h"
#include "trainer/device/collective/collective.h"
#include "trainer/gpu/gradients.h"
#include "trainer/gpu/rows.h"
#include "trainer/gpu/staging.h"
#include "trainer/wire.h"

namespace paceline::trainer {

// From the worker: why this trainer has no GPU of its own.
inline constexpr const char* kGpuShortageVariable = "PACELINE_GPU_SHORTAGE";

class Gpu {
 public:
  Gpu(int ordinal, Channel& channel);

  void Declare(const paceline_declaration& declaration, std::span<const uint64_t> offsets,
               uint32_t micro_batches);
  void SetMean(float* mean, device::Stream stream);
  // Does a task that the trainer's program never sees, and answers the worker.
  void Fold(uint32_t count) { gradients_->Fold(count, *collective_); }
  void Attend(const Task& meeting);

  Staging& staging() { return staging_; }
  DeviceRows& rows() { return rows_; }
  // Needs Declare().
  Gradients& gradients() { return *gradients_; }

 private:
  device::Reduced Reduce(const Task& task);

  Channel& channel_;
  std::unique_ptr<device::Device> device_;
  Staging staging_{*device_};
  DeviceRows rows_{*device_, staging_};
  std::unique_ptr<Gradients> gradients_;
  std::unique_ptr<device::Collective> collective_;
  float* mean_ = nullptr;
  device::Stream mean_stream_{};
};

}  // namespace paceline::trainer
