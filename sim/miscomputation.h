// Runs in which a machine or the script computes wrongly, and what the job's checks owe each.
#pragma once

#include <cstdint>

#include "sim/simulation.h"

namespace paceline::sim {

// The seed chooses a plain job, one fault, when that begins, and whether coordinators die
// meanwhile.
Report SimulateMiscomputation(uint64_t seed, Tracer tracer);

}  // namespace paceline::sim
