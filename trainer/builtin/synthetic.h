// Tensors of any shapes with made-up gradients, for benchmarks and fault tests. Every value follows
// from the job's seed by the formulas in docs/models.md, so a test can predict the final weights.
#pragma once

#include <cstdint>
#include <memory>

#include "proto/job.pb.h"
#include "trainer/builtin/model.h"

namespace paceline {

// The model of `spec.model.synthetic`, as the trainer with this job-wide index computes it.
std::unique_ptr<Model> MakeSynthetic(const pb::JobSpec& spec, uint32_t trainer);

}  // namespace paceline
