// A job's optimizer at each step. It is a pure function of the step, so that every trainer, a
// restarted one too, reports the same hyperparameters.
#pragma once

#include <cstdint>

#include "proto/job.pb.h"
#include "trainer/paceline.h"

namespace paceline {

// The optimizer at its full learning rate: after `lrScaling`, before the schedule.
paceline_optimizer BaseOptimizer(const pb::JobSpec& spec);

// The learning rate of `step`, which is from 1 to `total_steps`.
double ScheduledRate(const pb::Schedule& schedule, double full_rate, uint64_t step,
                     uint64_t total_steps);

}  // namespace paceline
