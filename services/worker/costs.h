// Measures what the partitioner's cost model needs to know of a machine.
#pragma once

#include "proto/model.pb.h"

namespace paceline {

// Takes some tens of milliseconds.
pb::Costs MeasureCosts();

}  // namespace paceline
