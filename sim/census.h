// What the control plane costs: runs one plain job with many workers, under all the checkers, and
// counts what its leader, its other holders and its coordinator spend on the steady steps.
//
// Every figure but the processor time is a function of the arguments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace paceline::sim {

// For one worker and step.
struct Spending {
  double messages = 0;  // Sent and received.
  double bytes = 0;     // Of those, without their tensors.
  double wake_ups = 0;
  // Of this machine's processor, in the role's own code: links and serializing are not simulated.
  double seconds = 0;
  size_t links = 0;  // The most that one such process has at once, and not for one worker.
};

struct Census {
  std::string violation;  // The invariant that was broken, or empty.
  Spending leader;
  Spending holders;  // The other server, or all other members together.
  Spending coordinator;
};

// `kills` workers die in the course of the counted steps, and are started again. With
// `all_reduced_bytes` there are no servers, and the tiny model is laid out as one of that size.
Census TakeCensus(uint32_t workers, uint32_t kills, std::optional<uint64_t> all_reduced_bytes = {});

}  // namespace paceline::sim
