// What a pod template's GPUs mean for a job.
#pragma once

#include "absl/status/status.h"
#include "operator/kube/json.h"
#include "proto/job.pb.h"

namespace paceline::kube {

// On workers that have GPUs.
inline constexpr const char* kGpuLabel = "paceline.dev/gpu";

// Writes into the spec what the limits of the workers' main container imply: `gpu`, and a trainer
// for each GPU. The error says where the two contradict each other.
absl::Status FollowGpuLimit(const Json& container, pb::JobSpec& spec);

// NVIDIA's images ask its runtime for all of a node's GPUs. This takes that back, for a container
// that has not asked Kubernetes for any.
void HideUnclaimedGpus(Json& container);

}  // namespace paceline::kube
