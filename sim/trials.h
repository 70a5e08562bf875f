// Runs with one kind of trouble and no other, in which more can be asked of the job than that it
// ends with the right weights.
#pragma once

#include "sim/rig.h"

namespace paceline::sim {

// Event loops stand still now and then, as on a busy machine. No worker may be left out for that.
void HoldLoops(Rig& rig);

// The job, or some or all of its processes, are asked to stop. No step may be lost by that.
void StopOnce(Rig& rig);

}  // namespace paceline::sim
