// What each mode asks of a job's processes.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "proto/model.pb.h"

namespace paceline {

// Whether pushes count one by one as they come, and not together in lockstep.
inline bool IsAsynchronous(const pb::JobSpec& spec) {
  return spec.mode() == pb::MODE_ASYNC || spec.mode() == pb::MODE_EASGD;
}

// Whether trainers step weights of their own, and push the change.
inline bool StepsLocally(const pb::JobSpec& spec) {
  return spec.mode() == pb::MODE_ASYNC ? spec.async().push() == pb::AsyncSpec::PUSH_DELTA
                                       : spec.mode() != pb::MODE_SYNC;
}

// How many of a trainer's steps make one of the job's.
inline uint64_t RoundLength(const pb::JobSpec& spec) {
  return spec.mode() == pb::MODE_DILOCO ? spec.diloco().period() : 1;
}
inline uint64_t Rounds(uint64_t local_steps, uint64_t length) {
  return (local_steps + length - 1) / length;
}

// Whether a push from the weights of step `read` comes too late after step `now`.
inline bool IsTooStale(const pb::JobSpec& spec, uint64_t read, uint64_t now) {
  return spec.mode() == pb::MODE_ASYNC &&
         now > read + static_cast<uint64_t>(spec.async().max_staleness());
}

// A trainer's valid declaration as the job takes it, or why this job cannot run it.
absl::StatusOr<pb::Declaration> Adapt(pb::Declaration declaration, const pb::JobSpec& spec);

}  // namespace paceline
