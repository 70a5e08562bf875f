// How trainers' word on what was not finite reaches a step's line of the ledger.
#pragma once

#include "proto/model.pb.h"

namespace paceline {

// Adds a replica's local step to the outcome of its round in `diloco`.
void AddLocalStep(uint64_t step, const pb::StepRecord& local, pb::Outcome& round);

// Adds a contribution's outcome to a record that already says whether it was skipped.
void AddNonFinite(const pb::Outcome& outcome, pb::StepRecord& record);

}  // namespace paceline
