// A table's rows and their gradients on a device. Only distinct rows cross to it and back: the
// device repeats them, and adds their gradients in the order of the ids.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/base/id_index.h"
#include "trainer/device/device.h"
#include "trainer/gpu/staging.h"
#include "trainer/tables.h"

namespace paceline::trainer {

class DeviceRows {
 public:
  DeviceRows(device::Device& device, Staging& staging)
      : device_(device), staging_(staging), used_(device.MakeEvent()) {}
  DeviceRows(const DeviceRows&) = delete;
  DeviceRows& operator=(const DeviceRows&) = delete;
  ~DeviceRows() { Outwait(used_.get()); }

  void Gather(Tables& tables, const paceline_ids& list, float* rows, device::Stream stream);
  void Scatter(Tables& tables, const paceline_ids& list, const float* gradients,
               device::Stream stream);

 private:
  struct Scratch {
    device::Memory memory;
    size_t bytes = 0;
  };

  // Leaves each id's place among the distinct ones in `places_`, and returns those.
  paceline_ids Distinct(const paceline_ids& list);
  template <typename Value>
  Value* Room(Scratch& scratch, size_t count);
  template <typename Value>
  const Value* Upload(Scratch& scratch, const std::vector<Value>& values, device::Stream stream);

  device::Device& device_;
  Staging& staging_;
  std::unique_ptr<device::Event> used_;  // The scratch memory, by the last call.
  Scratch device_rows_;
  Scratch device_numbers_;

  IdIndex distinct_;
  std::vector<uint32_t> places_;
  std::vector<uint32_t> numbers_;
  std::vector<float> rows_;
};

}  // namespace paceline::trainer
