// What memory a job's pods are to request.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "proto/job.pb.h"

namespace paceline::kube {

// A need in bytes, rounded up to whole mebibytes.
int64_t RequestFor(uint64_t need);

// By role, the forecast for as much of the model as the spec shows. That is none of a user's
// program, so this is the least that the job needs until its coordinator knows better.
std::map<std::string, int64_t> EstimateRequests(const pb::JobSpec& spec);

}  // namespace paceline::kube
