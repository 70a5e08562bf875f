#include "trainer/gpu/rows.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "trainer/guard.h"

namespace paceline::trainer {

void DeviceRows::Gather(Tables& tables, const paceline_ids& list, float* rows,
                        device::Stream stream) {
  const uint64_t width = tables.Width(list.table);
  if (list.count == 0) return;
  const paceline_ids distinct = Distinct(list);
  rows_.resize(distinct.count * width);
  tables.Gather(distinct, rows_.data());

  used_->HoldUp(stream);
  device_.Run(
      kernels::gpu::GatherRows{Upload(device_rows_, rows_, stream),
                               Upload(device_numbers_, places_, stream), list.count, width, rows},
      stream);
  used_->Record(stream);
}

void DeviceRows::Scatter(Tables& tables, const paceline_ids& list, const float* gradients,
                         device::Stream stream) {
  const uint64_t width = tables.Width(list.table);
  if (list.count == 0) return;
  const paceline_ids distinct = Distinct(list);
  // A counting sort, from the end so that it is stable. It leaves each id's start, then the order.
  numbers_.assign(distinct.count + 1 + list.count, 0);
  const std::span starts = std::span(numbers_).first(distinct.count + 1);
  const std::span order = std::span(numbers_).subspan(starts.size());
  for (const uint32_t place : places_) ++starts[place];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (uint32_t i = places_.size(); i-- > 0;) order[--starts[places_[i]]] = i;

  used_->HoldUp(stream);
  rows_.resize(distinct.count * width);
  auto* sums = Room<float>(device_rows_, rows_.size());
  const uint32_t* numbers = Upload(device_numbers_, numbers_, stream);
  device_.Run(kernels::gpu::SumRows{gradients, numbers + starts.size(), numbers, distinct.count,
                                    width, sums},
              stream);
  staging_.Download(rows_.data(), sums, rows_.size() * sizeof(float), stream);
  tables.Scatter(distinct, rows_.data());
}

paceline_ids DeviceRows::Distinct(const paceline_ids& list) {
  Require(list.count < std::numeric_limits<uint32_t>::max(), "a call has over 2^32 ids");
  distinct_.Clear();
  places_.resize(list.count);
  distinct_.AddAll({reinterpret_cast<const uint64_t*>(list.ids), list.count}, places_.data());
  return {list.table, reinterpret_cast<const int64_t*>(distinct_.ids().data()), distinct_.size()};
}

template <typename Value>
Value* DeviceRows::Room(Scratch& scratch, size_t count) {
  if (const size_t bytes = count * sizeof(Value); scratch.bytes < bytes) {
    used_->Wait();
    scratch = {};
    scratch = {device_.Allocate(2 * bytes, "a table's rows"), 2 * bytes};
  }
  return static_cast<Value*>(scratch.memory.get());
}

template <typename Value>
const Value* DeviceRows::Upload(Scratch& scratch, const std::vector<Value>& values,
                                device::Stream stream) {
  auto* room = Room<Value>(scratch, values.size());
  staging_.Upload(room, values.data(), values.size() * sizeof(Value), stream);
  return room;
}

}  // namespace paceline::trainer
