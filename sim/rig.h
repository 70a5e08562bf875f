// One job with all that it runs on, and the checkers of its invariants. Faults are added from
// outside.
#pragma once

#include <cstdint>

#include "sim/cluster.h"
#include "sim/disk_checker.h"
#include "sim/group_checker.h"
#include "sim/rollback_checker.h"
#include "sim/step_checker.h"

namespace paceline::sim {

struct Rig {
  // With `chance_of_calm`, the run is `undisturbed`: then it must be given no fault.
  Rig(const Job& of, uint64_t key, double chance_of_calm, Tracer tracer);

  // Until the job ends or an invariant is broken.
  Report Run();
  // The same, but it stops as soon as `reached` is true, and returns whether it is.
  bool RunUntil(const std::function<bool()>& reached);

  const Job& job;
  Reference reference;
  World world;
  Network network;
  Disk disk;
  AsyncChecker async_checker;  // First, since the others go by the steps that it has followed.
  Trainers trainers;
  Cluster cluster;
  const bool undisturbed;
  StepChecker step_checker;
  DiskChecker disk_checker;
  GroupChecker group_checker;
  RollbackChecker rollback_checker;
};

}  // namespace paceline::sim
