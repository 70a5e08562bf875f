// How a job is made longer without changing a step that it has taken.
//
// Its checkpoints stay as they were written, with the old length. The job's history has each
// extension, and whoever reads a manifest applies those.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "proto/storage.pb.h"

namespace paceline {

using Extension = pb::History::Extension;

// It leaves a manifest alone that was written after them.
void ApplyExtensions(const pb::History& history, pb::Manifest& manifest);

// Each fails with FailedPrecondition if steps that the job has taken would have been different.

// Makes a job of one declared loop that long, as its trainers count steps.
absl::StatusOr<Extension> ExtendTo(uint64_t local_steps, const pb::JobSpec& spec,
                                   const pb::Manifest& newest);
// Replaces a finished program's last loop, `recorded`, with a longer one.
absl::StatusOr<Extension> ExtendLoop(const pb::Stage& recorded, const pb::Proposal& longer,
                                     const pb::JobSpec& spec);

// Whether the two are the same loop, but for the second's having more steps.
bool IsLonger(const pb::Stage& recorded, const pb::Stage& stage);

}  // namespace paceline
