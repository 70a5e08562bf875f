// What the control plane costs: runs one plain job with many workers, under all the checkers, and
// counts what its leader, its other server and its coordinator spend on the steady steps.
//
// Every figure but the processor time is a function of the arguments.
#pragma once

#include <cstdint>
#include <string>

namespace paceline::sim {

// For one worker and step.
struct Spending {
  double messages = 0;  // Sent and received.
  double bytes = 0;     // Of those, without their tensors.
  double wake_ups = 0;
  // Of this machine's processor, in the role's own code: links and serializing are not simulated.
  double seconds = 0;
};

struct Census {
  std::string violation;  // The invariant that was broken, or empty.
  Spending leader;
  Spending server;
  Spending coordinator;
};

// `kills` workers die in the course of the counted steps, and are started again.
Census TakeCensus(uint32_t workers, uint32_t kills);

}  // namespace paceline::sim
