// What each of a job's processes will hold and send, and what its files will take.
//
// Memory is resident memory, so pages that two processes share count in both. Every figure mirrors
// an allocation elsewhere in core/, and `make bench` compares the sums with real processes.
#pragma once

#include <cstdint>
#include <vector>

#include "core/base/types.h"
#include "proto/job.pb.h"
#include "proto/model.pb.h"
#include "proto/planning.pb.h"
#include "proto/protocol.pb.h"

namespace paceline {

struct Prospect {
  pb::Declaration declaration;  // Valid.
  pb::JobSpec spec;             // Resolved, with a decided strategy.
  Range divided;                // As in Divided(), before the planner chose any `stateCopies`.
  std::vector<pb::Spread> spreads;
  pb::Survey survey;
  // The checkpoint to go on from. Without arrays, the job has yet to make its first.
  pb::Snapshot stored;
  uint64_t steps = 0;  // As far as they are known.
  bool shares_memory = false;
};

// A new job of this model, with its strategy decided and its tables placed.
Prospect ProspectOf(const pb::Declaration& declaration, const pb::JobSpec& spec,
                    const pb::Survey& survey, bool one_host);

pb::Forecast Forecast(const Prospect& prospect);

// If the spec leaves it open, and a worker with that budget has no room for all the optimizer's
// state, sets `stateCopies` to as many as fit, but at least 2. A budget of 0 is no limit.
void FitStateCopies(uint64_t budget, Prospect& prospect);

// Of the role's largest process, or 0 if it has none.
uint64_t PeakOf(pb::Role role, const pb::Forecast& forecast);

// The sum of its parts.
uint64_t WhileTraining(const pb::Footprint& footprint);

}  // namespace paceline
