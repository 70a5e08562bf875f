// Models and specs for this folder's tests.
#pragma once

#include "core/testing/models.h"
#include "proto/job.pb.h"

namespace paceline {

// With 0 rows, it is keyed.
inline void AddTable(pb::Declaration& model, uint64_t rows, uint64_t width) {
  pb::TensorInfo& table = *model.add_tensors();
  table.set_name("e" + std::to_string(model.tensors_size()));
  table.set_kind(rows == 0 ? pb::TensorInfo::KIND_KEYED_TABLE : pb::TensorInfo::KIND_TABLE);
  table.add_shape(rows);
  table.add_shape(width);
}

// Of 4 micro-batches.
inline pb::JobSpec SpecOf(pb::Strategy strategy, int workers, int servers) {
  pb::JobSpec spec;
  spec.set_strategy(strategy);
  spec.set_micro_batches(4);
  spec.mutable_workers()->set_replicas(workers);
  spec.mutable_parameter_servers()->set_replicas(servers);
  return spec;
}

}  // namespace paceline
