// All that a trainer does with its GPU, through whichever device library it loads.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "core/base/range_set.h"
#include "core/model/fingerprint.h"
#include "trainer/channel.h"
#include "trainer/device/collective/collective.h"
#include "trainer/gpu/gradients.h"
#include "trainer/gpu/pinned_weights.h"
#include "trainer/gpu/rows.h"
#include "trainer/gpu/saver.h"
#include "trainer/gpu/sketcher.h"
#include "trainer/gpu/staging.h"
#include "trainer/gpu/task_clock.h"
#include "trainer/wire.h"

namespace paceline::trainer {

// From the worker: why this trainer has no GPU of its own.
inline constexpr const char* kGpuShortageVariable = "PACELINE_GPU_SHORTAGE";

class Gpu {
 public:
  Gpu(int ordinal, Channel& channel);

  void SetCacheRelease(std::function<void()> release);
  void Declare(const paceline_declaration& declaration, std::span<const uint64_t> offsets,
               uint32_t micro_batches);
  void SetMean(float* mean, device::Stream stream);
  void AllowPreviews(const device::PreviewArrays& arrays) { preview_ = arrays; }

  // The worker has mapped a chunk of the weights at `view`.
  void OnMapping(const void* view, const Frame& chunk);
  // Copies those `bytes` of `host` to the same offsets from `device`. The weights must stay as they
  // are until WaitForWeights(), and other memory only for the call.
  void Upload(void* device, std::span<const std::byte> host, const RangeSet& bytes,
              device::Stream stream);
  void WaitForWeights() { weights_.Wait(); }

  // Before the tasks' outputs are unmapped.
  void ForgetOutputs() { gradients_->UnpinOutputs(); }

  // These are for a micro-batch. Begin() returns whether offering its gradient early will help.
  bool Begin(const paceline_task& task, bool is_recomputed);
  void Weigh(double weight);
  void Pack(std::span<const paceline_gpu_gradient> gradients, device::Stream stream);
  // As paceline_gpu_preview().
  bool Preview(device::Stream stream);
  // Returns whether something has changed since it left.
  bool Finish(const paceline_outcome& outcome);
  void AddResident(const uint8_t* absent, Fingerprinter& fingerprinter);
  void Fold(uint32_t count);

  // Does a task that the trainer's program never sees, and answers the worker.
  void Attend(const Task& meeting, const Frame& frame);
  // Whether the mean on the device is that step's, and has been the same since its preview.
  [[nodiscard]] bool WasPreviewed(uint64_t step) const {
    return was_previewed_ && reduced_step_ == step;
  }

  TaskClock& clock() { return clock_; }
  Staging& staging() { return staging_; }
  DeviceRows& rows() { return rows_; }
  // Null unless the model is resident.
  Saver* saver() { return saver_.get(); }

 private:
  // The next reduction, if the micro-batch in hand is the last that this rank is likely to give it.
  [[nodiscard]] std::optional<device::Reduction> Expected() const;
  [[nodiscard]] device::Operands OperandsOf(const device::Reduction& reduction,
                                            uint64_t step) const;
  [[nodiscard]] bool IsGroupOver() const;
  device::Reduced Reduce(const Task& task);

  Channel& channel_;
  std::unique_ptr<device::Device> device_;
  Staging staging_{*device_};
  PinnedWeights weights_{*device_};
  DeviceRows rows_{*device_, staging_};
  std::unique_ptr<Gradients> gradients_;

  // Of a resident model.
  TaskClock clock_;
  std::unique_ptr<Sketcher> sketcher_;
  std::unique_ptr<Saver> saver_;
  float* mean_ = nullptr;
  device::Stream mean_stream_{};
  std::optional<device::PreviewArrays> preview_;
  uint64_t reduced_step_ = 0;
  bool was_previewed_ = false;
  std::atomic<uint64_t> cancellations_ = 0;  // That came before that step's task.
  uint64_t step_ = 0;                        // Of the last micro-batch.
  uint32_t micro_batch_ = 0;
  std::unique_ptr<device::Collective> collective_;  // Last, since its thread uses the rest.
};

}  // namespace paceline::trainer
