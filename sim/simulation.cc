#include "sim/simulation.h"

#include <optional>
#include <utility>

#include "sim/miscomputation.h"
#include "sim/nemesis.h"
#include "sim/rig.h"
#include "sim/trials.h"

namespace paceline::sim {

constexpr uint64_t kMiscomputationEvery = 8;

Report Simulate(uint64_t seed, Tracer tracer) {
  if (seed % kMiscomputationEvery == 1) return SimulateMiscomputation(seed, std::move(tracer));
  const Job job(seed);
  Rig rig(job, Scramble(~seed), /*chance_of_calm=*/0.03, std::move(tracer));
  // An error in every trainer takes their own optimizer's state, and so loses steps and members.
  const bool sound = !rig.reference.doomed_step();
  if (rig.undisturbed) {
    if (sound) rig.rollback_checker.InsistOnMembers();
    return rig.Run();
  }

  // The last observer, so that the checkers have seen a message before it is used as a cue.
  std::optional<Nemesis> nemesis;
  Random& random = rig.world.random();
  if (job.script() && random.Chance(0.05)) {
    rig.trainers.TemptChief();
  } else if (sound && (job.strategy() != pb::STRATEGY_PS || job.spec().state_copies() > 1) &&
             random.Chance(0.1)) {
    rig.group_checker.KillOneMember();
  } else if (sound && random.Chance(0.04)) {
    HoldLoops(rig);
  } else if (sound && random.Chance(0.08)) {
    StopOnce(rig);
  } else {
    nemesis.emplace(rig.world, rig.reference, rig.cluster, rig.network, rig.disk, rig.trainers);
  }
  return rig.Run();
}

}  // namespace paceline::sim
