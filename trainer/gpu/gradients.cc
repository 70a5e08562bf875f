#include "trainer/gpu/gradients.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>
#include <utility>

#include "core/model/blocks.h"
#include "trainer/gpu/staging.h"

namespace paceline::trainer {
namespace {

using kernels::gpu::Format;

Format FormatOf(uint32_t dtype) {
  if (dtype == PACELINE_F32) return Format::kF32;
  if (dtype == PACELINE_F16) return Format::kF16;
  if (dtype == PACELINE_BF16) return Format::kBf16;
  throw std::invalid_argument("a gradient must be float32, float16 or bfloat16");
}

// Joins tensors that only padding parts.
std::vector<Range> Joined(std::vector<Range> places) {
  std::ranges::sort(places, {}, &Range::begin);
  std::vector<Range> runs;
  for (const Range place : places) {
    if (runs.empty() || place.begin - runs.back().end >= kTensorAlignmentFloats) {
      runs.push_back(place);
    }
    runs.back().end = place.end;
  }
  return runs;
}

}  // namespace

Gradients::Gradients(device::Device& device, std::vector<Parameter> parameters,
                     uint32_t most_arrays, std::function<void(Range)> offer)
    : device_(device),
      parameters_(std::move(parameters)),
      offer_(std::move(offer)),
      arrays_to_allocate_(most_arrays),
      changed_(device.Allocate(sizeof(uint32_t), "a flag")),
      changed_landing_(device.AllocatePinned(sizeof(uint32_t), "a flag")),
      copier_(device.MakeStream()),
      packed_(device.MakeEvent()),
      copied_(device.MakeEvent()) {
  for (const Parameter& parameter : parameters_) {
    floats_ = std::max(floats_, parameter.place.value_or(Range()).end);
    keeps_ = keeps_ || parameter.resident;
    if (!parameter.place || parameter.resident || parameter.frozen) continue;
    const auto [begin, end] = *parameter.place;
    pinned_ = {pinned_.empty() ? begin : std::min(pinned_.begin, begin),
               std::max(pinned_.end, end)};
  }
}

Gradients::~Gradients() {
  Outwait(packed_.get());
  Outwait(copied_.get());
}

void Gradients::Begin(const paceline_task& task) {
  // A sum that has this micro-batch in it is one that the worker has given up.
  const bool keeps = std::exchange(step_, task.step) == task.step && keeps_;
  const float* outdated = Find(task.step, task.micro_batch);
  for (auto next = arrays_.begin(); next != arrays_.end();) {
    const auto array = next++;
    if (keeps && array->second.memory.get() != outdated) continue;
    Release(std::move(arrays_.extract(array).mapped()));
  }
  Array array = TakeArray();
  micro_batch_ = task.micro_batch;
  flat_ = array.memory.get();
  arrays_[micro_batch_] = std::move(array);
  output_ = task.output;
  ready_ = nullptr;
  offers_ = task.offer != 0;
  has_offered_ = has_repeats_ = false;
  given_.assign(parameters_.size(), false);
  sent_.clear();
}

void Gradients::ShareWith(device::ReadyBuckets& ready) {
  ready_ = &ready;
  std::vector<uint32_t> given;
  for (uint32_t i = 0; i < given_.size(); ++i) {
    if (given_[i]) given.push_back(i);
  }
  packed_->HoldUp(copier_);
  ready.Add(given, copier_);
}

void Gradients::Pack(std::span<const paceline_gpu_gradient> gradients, device::Stream stream) {
  std::vector<paceline_gpu_gradient> fresh;
  std::vector<paceline_gpu_gradient> repeated;
  std::vector<Range> leaving;
  std::vector<uint32_t> tensors;
  std::vector<bool> here(parameters_.size());
  for (const paceline_gpu_gradient& gradient : gradients) {
    const Range place = PlaceOf(gradient.tensor);
    const Parameter& parameter = parameters_[gradient.tensor];
    if (here[gradient.tensor]) throw std::invalid_argument(parameter.name + " is given twice");
    here[gradient.tensor] = true;
    tensors.push_back(gradient.tensor);
    if (place.empty()) continue;
    const bool has_left = given_[gradient.tensor] && (!parameter.resident || ready_ != nullptr);
    (has_left ? repeated : fresh).push_back(gradient);
    if (!has_left && !parameter.resident) leaving.push_back(place);
  }

  // The calls may come on several streams, and count in the order that they were made.
  packed_->HoldUp(stream);
  Move(fresh, nullptr, stream);
  if (ready_ != nullptr) ready_->Add(tensors, stream);
  if (!repeated.empty()) {
    copied_->HoldUp(stream);
    if (!std::exchange(has_repeats_, true)) device_.Zero(changed_.get(), sizeof(uint32_t), stream);
    Move(repeated, static_cast<uint32_t*>(changed_.get()), stream);
  }
  packed_->Record(stream);
  for (const uint32_t tensor : tensors) given_[tensor] = true;
  sent_.insert(sent_.end(), leaving.begin(), leaving.end());
  Send(Joined(std::move(leaving)));
  Receive(/*all=*/false);
}

void Gradients::Seal(device::Stream stream) {
  packed_->HoldUp(stream);
  ready_->Finish(stream);
}

bool Gradients::Finish(const paceline_outcome& outcome) {
  device::Reduction::Share& share = arrays_.at(micro_batch_).shares[0];
  share = {.weight = static_cast<float>(outcome.weight)};
  for (size_t i = 0; i < parameters_.size() && outcome.absent != nullptr; ++i) {
    if (outcome.absent[i] != 0) share.absent.push_back(i);
  }
  for (size_t i = 0; i < parameters_.size() && outcome.weight > 0; ++i) {
    const bool absent = outcome.absent != nullptr && outcome.absent[i] != 0;
    if (!parameters_[i].resident || given_[i] || absent) continue;
    throw std::logic_error(parameters_[i].name + " was neither packed nor marked absent");
  }
  if (is_shared()) Seal(copier_);
  Receive(/*all=*/true);
  packed_->Wait();
  if (!has_repeats_ || !HasChanged()) return false;
  offers_ = false;
  Send(Joined(sent_));
  Receive(/*all=*/true);
  return has_offered_ || ready_ != nullptr;
}

void Gradients::Fold(uint32_t count, device::Collective& collective) {
  const uint32_t first = micro_batch_ - count;
  std::vector<device::Reduction::Share> shares;
  std::vector<const float*> gradients;
  while (shares.size() <= count) {
    const auto array = arrays_.find(first + shares.size());
    if (array == arrays_.end()) {
      throw std::logic_error("the worker has asked for a sum of gradients that this trainer lacks");
    }
    shares.insert(shares.end(), array->second.shares.begin(), array->second.shares.end());
    gradients.resize(shares.size(), static_cast<const float*>(array->second.memory.get()));
  }
  Array& sum = arrays_.at(first);
  collective.Fold(shares, gradients, static_cast<float*>(sum.memory.get()));
  sum.shares = std::move(shares);
  for (auto next = arrays_.upper_bound(first); next != arrays_.upper_bound(micro_batch_);) {
    Release(std::move(arrays_.extract(next++).mapped()));
  }
}

const float* Gradients::Find(uint64_t step, uint32_t micro_batch) const {
  const auto after = arrays_.upper_bound(micro_batch);
  if (step != step_ || after == arrays_.begin()) return nullptr;
  const auto& [first, array] = *std::prev(after);
  return micro_batch < first + array.shares.size() ? static_cast<const float*>(array.memory.get())
                                                   : nullptr;
}

std::optional<float> Gradients::WeightOf(uint32_t micro_batch) const {
  if (Find(step_, micro_batch) == nullptr) return std::nullopt;
  const auto& [first, array] = *std::prev(arrays_.upper_bound(micro_batch));
  if (array.on_host) return std::nullopt;
  return array.shares[micro_batch - first].weight;
}

// A trainer that takes over others' work must not fail for that. Kernels reach pinned memory too,
// only slowly.
Gradients::Array Gradients::TakeArray() {
  const size_t bytes = std::max<uint64_t>(floats_, 1) * sizeof(float);
  const char* purpose = "a micro-batch's gradient";
  if (spare_arrays_.empty() && arrays_to_allocate_ > 0) {
    try {
      spare_arrays_.push_back(device_.Allocate(bytes, purpose));
      --arrays_to_allocate_;
    } catch (const device::OutOfMemory&) {
      if (arrays_.empty()) throw;
    }
  }
  if (spare_arrays_.empty()) return {device_.AllocatePinned(bytes, purpose), {{}}, true};
  Array array{std::move(spare_arrays_.back()), {{}}};
  spare_arrays_.pop_back();
  return array;
}

void Gradients::Release(Array array) {
  if (!array.on_host) spare_arrays_.push_back(std::move(array.memory));
}

void Gradients::Move(std::span<const paceline_gpu_gradient> gradients, uint32_t* changed,
                     device::Stream stream) {
  kernels::gpu::Move move{.changed = changed};
  const auto run = [&] {
    if (move.piece_count > 0) device_.Run(move, stream);
    move.piece_count = 0;
  };
  for (const paceline_gpu_gradient& gradient : gradients) {
    const Format format = FormatOf(gradient.dtype);
    if (format != move.from || move.piece_count == move.pieces.size()) run();
    move.from = format;
    const Range place = PlaceOf(gradient.tensor);
    move.pieces.at(move.piece_count++) = {gradient.data, flat() + place.begin, place.size()};
  }
  run();
}

void Gradients::Send(std::vector<Range> runs) {
  if (runs.empty()) return;
  if (!pinned_.empty() && !pins_.contains(output_)) {
    pins_[output_] = device_.Pin(output_ + pinned_.begin, pinned_.bytes());
  }
  packed_->HoldUp(copier_);
  for (const Range run : runs) CopyToOutput(run);
  if (spare_events_.empty()) spare_events_.push_back(device_.MakeEvent());
  buckets_.push_back({std::move(runs), std::move(spare_events_.back())});
  spare_events_.pop_back();
  buckets_.back().landed->Record(copier_);
  copied_->Record(copier_);
}

void Gradients::CopyToOutput(Range run) {
  for (const Range side : {Range{0, pinned_.begin}, pinned_, Range{pinned_.end, floats_}}) {
    const Range part = run.Intersect(side);
    if (!part.empty())
      device_.Copy(output_ + part.begin, flat() + part.begin, part.bytes(), copier_);
  }
}

void Gradients::Receive(bool all) {
  while (!buckets_.empty() && (all || buckets_.front().landed->Happened())) {
    Bucket& bucket = buckets_.front();
    bucket.landed->Wait();
    if (offers_) std::ranges::for_each(bucket.runs, offer_);
    has_offered_ = has_offered_ || offers_;
    spare_events_.push_back(std::move(bucket.landed));
    buckets_.pop_front();
  }
}

bool Gradients::HasChanged() {
  device_.Copy(changed_landing_.get(), changed_.get(), sizeof(uint32_t), copier_);
  copied_->Record(copier_);
  copied_->Wait();
  return *static_cast<const uint32_t*>(changed_landing_.get()) != 0;
}

Range Gradients::PlaceOf(uint32_t tensor) const {
  const std::optional<Range> place =
      tensor < parameters_.size() ? parameters_[tensor].place : std::nullopt;
  if (place) return *place;
  throw std::invalid_argument("tensor " + std::to_string(tensor) + " is not a parameter");
}

}  // namespace paceline::trainer
