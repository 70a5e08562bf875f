// Runs one job, drawn from a seed, through faults drawn from the same seed.
//
// The real coordinator, servers and workers run on virtual time, over a network, a disk and
// trainers that misbehave. The invariants are checked as they go, and the result against a plain
// loop. A run is a pure function of its seed, and runs on different threads share nothing.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace paceline::sim {

struct Report {
  // The invariant that was broken, or empty.
  std::string violation;
  // How often each fault struck, and other things worth knowing to have happened.
  std::map<std::string_view, uint64_t> counts;
  uint64_t events = 0;
  // A hash of the times of all events.
  uint64_t fingerprint = 0;

  bool operator==(const Report&) const = default;
};

// Gets a line for everything that happens. It does not change the run.
using Tracer = std::function<void(std::string_view line)>;

Report Simulate(uint64_t seed, Tracer tracer = {});

}  // namespace paceline::sim
