// Who computes and sends how much of a step, while all trainers are alive and equally quick.
#pragma once

#include <cstdint>
#include <vector>

#include "proto/job.pb.h"

namespace paceline {

struct WorkerShare {
  // Micro-batches, backups' copies included.
  uint32_t computed = 0;
  // How many of them each of its pushes is the sum of.
  std::vector<uint32_t> pushes;
};

// By worker, as core/commit/dispatcher.h deals them. With `sums`, workers add up whole subtrees.
std::vector<WorkerShare> Shares(const pb::JobSpec& spec, bool sums);

}  // namespace paceline
