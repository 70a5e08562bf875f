// Small declarations for tests.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>

#include "proto/model.pb.h"

namespace paceline {

// Vectors t0, t1, ... of these lengths, under plain SGD, for 100 steps of 8 samples.
inline pb::Declaration ModelOf(std::initializer_list<uint64_t> lengths) {
  pb::Declaration model;
  for (const uint64_t length : lengths) {
    pb::TensorInfo& tensor = *model.add_tensors();
    tensor.set_name("t" + std::to_string(model.tensors_size() - 1));
    tensor.add_shape(length);
  }
  model.add_groups()->set_lr(0.1);
  model.set_data_size(64);
  model.set_batch_size(8);
  model.set_steps(100);
  return model;
}

}  // namespace paceline
