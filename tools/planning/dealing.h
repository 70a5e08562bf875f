// Who computes and sends how much of a step, while all trainers are alive and equally quick.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "proto/job.pb.h"

namespace paceline {

struct WorkerShare {
  // Micro-batches, backups' copies included.
  uint32_t computed = 0;
  // How many of them each of its pushes is the sum of.
  std::vector<uint32_t> pushes;
  // The gradients and sums that it has room for.
  uint32_t buffers = 0;
};

// For a trainer that computes so many micro-batches in a step, and whose worker `folds` them.
WorkerShare ShareOfATrainer(uint32_t micro_batches, bool folds);

// By worker, as core/commit/dispatcher.h deals them.
std::vector<WorkerShare> Shares(const pb::JobSpec& spec,
                                const std::function<bool(uint32_t)>& folds);

}  // namespace paceline
