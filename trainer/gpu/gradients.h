// A micro-batch's dense gradients, from where the backward pass leaves them to one flat array on
// the device. Resident ones stay there until their step is summed. The others go on to the task's
// output, which is pinned, on a stream of their own, bucket by bucket, while the device computes
// the rest.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/types.h"
#include "trainer/device/collective/collective.h"
#include "trainer/device/device.h"
#include "trainer/paceline_gpu.h"

namespace paceline::trainer {

class Gradients {
 public:
  struct Parameter {
    std::string name;
    std::optional<Range> place;  // None for a tensor of another kind.
    bool resident = false;
    bool frozen = false;
  };

  // `offer` is told of each run of floats that has reached the output, if the task wants that.
  // It keeps at most `most_arrays` on the device, and any more in the host's pinned memory.
  Gradients(device::Device& device, std::vector<Parameter> parameters, uint32_t most_arrays,
            std::function<void(Range)> offer);
  Gradients(const Gradients&) = delete;
  Gradients& operator=(const Gradients&) = delete;
  ~Gradients();

  // Has the next Begin() free every array, since the step's sum is made.
  void Forget() { step_ = 0; }
  void UnpinOutputs() { pins_.clear(); }
  void Begin(const paceline_task& task);
  // An early reduction reads the micro-batch in hand, and is to be told as it becomes ready.
  void ShareWith(device::ReadyBuckets& ready);
  void Pack(std::span<const paceline_gpu_gradient> gradients, device::Stream stream);
  [[nodiscard]] bool is_shared() const { return ready_ != nullptr; }
  // Tells the early reduction that nothing more will come than is now on `stream`.
  void Seal(device::Stream stream);
  [[nodiscard]] bool IsPacked() const { return packed_->Happened(); }
  // Waits for all of them. Returns whether any has changed since it was offered or shared.
  bool Finish(const paceline_outcome& outcome);

  // Adds the finished micro-batch to so many before it, and frees all their arrays but one.
  void Fold(uint32_t count, device::Collective& collective);

  // The flat array of the micro-batch in hand.
  [[nodiscard]] float* flat() const { return static_cast<float*>(flat_); }
  // The flat array that has a finished micro-batch of the latest step, or null.
  [[nodiscard]] const float* Find(uint64_t step, uint32_t micro_batch) const;
  // For a micro-batch of the latest step that is in the device's own memory. 0 until it is
  // finished.
  [[nodiscard]] std::optional<float> WeightOf(uint32_t micro_batch) const;

 private:
  // The gradient of one micro-batch, or the sum of a subtree's.
  struct Array {
    device::Memory memory;
    std::vector<device::Reduction::Share> shares;
    bool on_host = false;
  };
  struct Bucket {
    std::vector<Range> runs;
    std::unique_ptr<device::Event> landed;
  };

  Array TakeArray();
  void Release(Array array);
  void Move(std::span<const paceline_gpu_gradient> gradients, uint32_t* changed,
            device::Stream stream);
  void Send(std::vector<Range> runs);
  void CopyToOutput(Range run);
  // Hands on the buckets that have landed, or waits for all.
  void Receive(bool all);
  [[nodiscard]] bool HasChanged();
  [[nodiscard]] Range PlaceOf(uint32_t tensor) const;

  device::Device& device_;
  std::vector<Parameter> parameters_;
  std::function<void(Range)> offer_;
  uint32_t arrays_to_allocate_;  // On the device.
  uint64_t floats_ = 0;
  bool keeps_ = false;  // Some are resident.
  Range pinned_;  // Of each output. Room for frozen parameters takes no memory, unless pinned.

  uint64_t step_ = 0;
  std::map<uint32_t, Array> arrays_;  // Of that step, by their first micro-batch.
  std::vector<device::Memory> spare_arrays_;
  std::map<const float*, device::Memory> pins_;  // By output.
  device::Memory changed_;
  device::Memory changed_landing_;
  device::Stream copier_;
  std::unique_ptr<device::Event> packed_;
  std::unique_ptr<device::Event> copied_;
  std::vector<std::unique_ptr<device::Event>> spare_events_;

  // Of the task in hand.
  uint32_t micro_batch_ = 0;
  void* flat_ = nullptr;
  float* output_ = nullptr;
  device::ReadyBuckets* ready_ = nullptr;
  bool offers_ = false;
  bool has_offered_ = false;
  bool has_repeats_ = false;
  std::vector<bool> given_;
  std::vector<Range> sent_;
  std::deque<Bucket> buckets_;
};

}  // namespace paceline::trainer
