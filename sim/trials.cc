#include "sim/trials.h"

#include <vector>

namespace paceline::sim {
namespace {

// A trainer's task, and a reduction among devices, must outlast it.
constexpr Duration kLongestHold = 2500ms;

void HoldALoop(Rig& rig, uint32_t times) {
  Random& random = rig.world.random();
  rig.world.After(kLongestHold + random.Lapse(1s, 10s), [&rig, &random, times] {
    const std::vector<Process*> living = rig.cluster.Living();
    if (living.empty()) return;
    random.Pick(living)->HoldLoopUntil(rig.world.now() + random.Lapse(1s, kLongestHold));
    if (times > 1) HoldALoop(rig, times - 1);
  });
}

void Stop(Rig& rig) {
  rig.rollback_checker.InsistOnSteps();
  rig.world.Count("stops that may lose no step");
  Random& random = rig.world.random();
  if (random.Chance(0.3)) return rig.cluster.StopAndRelaunch();
  const double share = random.Pick({0.3, 1.0});
  for (const pb::Role role : {pb::ROLE_COORDINATOR, pb::ROLE_PS, pb::ROLE_WORKER}) {
    if (!random.Chance(0.7)) continue;
    for (Process* process : rig.cluster.Living()) {
      if (process->role() == role && random.Chance(share)) process->Terminate();
    }
  }
}

void StopAfter(Rig& rig, uint64_t step) {
  rig.world.After(rig.world.random().Lapse(1ms, 20ms + rig.job.pace().pass), [&rig, step] {
    rig.rollback_checker.committed() >= step ? Stop(rig) : StopAfter(rig, step);
  });
}

}  // namespace

void HoldLoops(Rig& rig) {
  rig.rollback_checker.InsistOnMembers();
  HoldALoop(rig, /*times=*/20);
}

void StopOnce(Rig& rig) { StopAfter(rig, rig.world.random().Between(1, rig.reference.steps())); }

}  // namespace paceline::sim
