#include "trainer/gpu/gpu.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "trainer/gpu/library.h"
#include "trainer/guard.h"

namespace paceline::trainer {
namespace {

constexpr Duration kAliveInterval = std::chrono::milliseconds(200);
// An idle device gains nothing by a preview, but ranks seldom finish at the very same time.
constexpr Duration kPatienceWhenIdle = std::chrono::milliseconds(5);

std::unique_ptr<device::Device> OpenOwnDevice(int ordinal) {
  if (const char* shortage = std::getenv(kGpuShortageVariable)) throw std::runtime_error(shortage);
  return OpenDevice(DeviceLibraryPath(), ordinal);
}

}  // namespace

Gpu::Gpu(int ordinal, Channel& channel) : channel_(channel), device_(OpenOwnDevice(ordinal)) {}

void Gpu::SetCacheRelease(std::function<void()> release) {
  Require(gradients_ == nullptr, "give the cache's function before declaring the model");
  device_->SetCacheRelease(std::move(release));
}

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
                                 declaration.groups[tensor.group].algorithm == PACELINE_OWN,
                     .frozen = tensor.frozen != 0};
    if (parameters[i].resident) resident[i] = {offsets[i], offsets[i] + floats};
  }
  const auto offer = [this](Range bucket) { channel_.Send(EncodeOffer(bucket.begin, bucket.end)); };
  // As many as a whole step takes, which is what the plan counts.
  const uint32_t arrays = std::bit_width(std::max(micro_batches, 1U));
  gradients_ = std::make_unique<Gradients>(*device_, std::move(parameters), arrays, offer);
  if (declaration.resident != 0) {
    collective_ = std::make_unique<device::Collective>(*device_, resident);
    sketcher_ = std::make_unique<Sketcher>(*device_, resident);
    saver_ = std::make_unique<Saver>(*device_, channel_);
  }
}

void Gpu::SetMean(float* mean, device::Stream stream) {
  mean_ = mean;
  mean_stream_ = stream;
}

// A resident model's weights are uploaded only when they are loaded.
void Gpu::OnMapping(const void* view, const Frame& chunk) {
  if (collective_ == nullptr) weights_.OnMapping(view, chunk);
}

void Gpu::Upload(void* device, std::span<const std::byte> host, const RangeSet& bytes,
                 device::Stream stream) {
  auto* target = static_cast<std::byte*>(device);
  for (Range run : bytes) {
    if (host.size() >= Staging::kPieceBytes) {
      run.begin += weights_.Upload(target + run.begin, host.data() + run.begin, run.size(), stream);
    }
    staging_.Upload(target + run.begin, host.data() + run.begin, run.size(), stream);
  }
}

bool Gpu::Begin(const paceline_task& task, bool is_recomputed) {
  // An early reduction must not lose an array that it reads.
  const bool frees_arrays = is_recomputed || task.step != step_ ||
                            gradients_->Find(task.step, task.micro_batch) != nullptr;
  if (collective_ && (IsGroupOver() || (frees_arrays && collective_->early() != nullptr))) {
    collective_->CallOff();
  }
  if (is_recomputed) gradients_->Forget();
  gradients_->Begin(task);
  step_ = task.step;
  micro_batch_ = task.micro_batch;
  const std::optional<device::Reduction> expected = Expected();
  return task.offer != 0 || (expected && expected->ranks > 1);
}

void Gpu::Weigh(double weight) {
  Require(weight >= 0, "a micro-batch's weight must be a number from 0");
  std::optional<device::Reduction> expected = Expected();
  if (!expected) return;
  expected->shares[micro_batch_].weight = static_cast<float>(weight);
  device::Operands operands = OperandsOf(*expected, step_);
  // A program that waits for the whole device waits for the peers too. If one of them comes only
  // when the worker asks, which needs this trainer's task, nothing but an abort can end that.
  collective_->StartEarly(*std::move(expected), micro_batch_, std::move(operands), mean_stream_,
                          [this] { return !IsGroupOver() && !clock_.IsOverdue(); });
  gradients_->ShareWith(*collective_->early());
}

void Gpu::Pack(std::span<const paceline_gpu_gradient> gradients, device::Stream stream) {
  gradients_->Pack(gradients, stream);
}

// A peer that does not reduce early says so only when the worker asks, which needs this outcome.
bool Gpu::Preview(device::Stream stream) {
  Require(preview_.has_value(), "call paceline_gpu_allow_previews() first");
  // The next reduction overwrites the mean after what is on that stream only.
  if (!gradients_->is_shared() || stream != mean_stream_) return false;
  gradients_->Seal(stream);
  Time last_busy = Time::clock::now();
  return collective_->Preview(stream, [&] {
    if (!gradients_->IsPacked()) last_busy = Time::clock::now();
    return Time::clock::now() < last_busy + kPatienceWhenIdle;
  });
}

bool Gpu::Finish(const paceline_outcome& outcome) {
  WaitForWeights();
  const bool has_changed = gradients_->Finish(outcome);
  // The next loop begins with the same step, of which this was no micro-batch.
  if (outcome.next == PACELINE_NEXT_LOOP_END) gradients_->Forget();
  return has_changed;
}

void Gpu::AddResident(const uint8_t* absent, Fingerprinter& fingerprinter) {
  if (sketcher_) sketcher_->Add(gradients_->flat(), absent, fingerprinter);
}

// Folding only saves memory, and would overwrite what an early reduction reads.
void Gpu::Fold(uint32_t count) {
  if (collective_->early() == nullptr) gradients_->Fold(count, *collective_);
}

void Gpu::Attend(const Task& meeting, const Frame& frame) {
  Require(collective_ != nullptr, "the worker takes the model for resident, but it is not");
  if (meeting.kind == kReduce) {
    reduced_step_ = meeting.step;
    cancellations_ = frame.cancellations;
    const device::Reduced reduced = Reduce(meeting);
    was_previewed_ = reduced.previewed;
    return channel_.Send(EncodeReduced(reduced));
  }
  // One rank alone needs no NCCL, and the worker only needs something to pass on.
  const std::string address = meeting.reduction.ranks > 1 ? collective_->MakeAddress() : "alone";
  const paceline_outcome outcome{.data = address.data(), .data_bytes = address.size()};
  channel_.Send(EncodeOutcome(&outcome, 0, 0, {}));
}

std::optional<device::Reduction> Gpu::Expected() const {
  const device::Reduction* forecast = collective_ ? collective_->forecast() : nullptr;
  if (forecast == nullptr || step_ != reduced_step_ + 1 ||
      micro_batch_ >= forecast->shares.size() ||
      forecast->shares[micro_batch_].rank != forecast->rank) {
    return std::nullopt;
  }
  device::Reduction expected = *forecast;
  for (uint32_t i = 0; i < expected.shares.size(); ++i) {
    if (expected.shares[i].rank != expected.rank) continue;
    const std::optional<float> weight = gradients_->WeightOf(i);
    if (!weight) return std::nullopt;
    expected.shares[i].weight = *weight;
  }
  return expected;
}

device::Operands Gpu::OperandsOf(const device::Reduction& reduction, uint64_t step) const {
  Require(mean_ != nullptr, "a resident model needs paceline_gpu_set_mean() before its first step");
  device::Operands operands{std::vector<const float*>(reduction.shares.size()), mean_, preview_};
  for (uint32_t i = 0; i < reduction.shares.size(); ++i) {
    if (reduction.shares[i].rank != reduction.rank) continue;
    operands.gradients[i] = gradients_->Find(step, i);
    Require(operands.gradients[i] != nullptr,
            "the worker has asked for a gradient that this trainer lacks");
  }
  return operands;
}

// So it is if the worker has gone.
bool Gpu::IsGroupOver() const {
  bool is_over = true;
  Guarded([&] { is_over = channel_.CountCancellations() > cancellations_; });
  return is_over;
}

device::Reduced Gpu::Reduce(const Task& task) {
  Time next_sign = std::chrono::steady_clock::now() + kAliveInterval;
  const auto goes_on = [&] {
    if (IsGroupOver()) return false;
    if (const Time now = std::chrono::steady_clock::now(); now >= next_sign) {
      next_sign = now + kAliveInterval;
      return Guarded([&] { channel_.Send(EncodeAlive()); }) == 0;
    }
    return true;
  };
  return collective_->Reduce(task.reduction, OperandsOf(task.reduction, task.step), mean_stream_,
                             goes_on);
}

}  // namespace paceline::trainer
