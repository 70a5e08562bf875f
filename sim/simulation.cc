#include "sim/simulation.h"

#include <utility>

#include "proto/status.pb.h"
#include "sim/cluster.h"
#include "sim/disk_checker.h"
#include "sim/lineup_checker.h"
#include "sim/nemesis.h"
#include "sim/step_checker.h"

namespace paceline::sim {
namespace {

// Time for every timeout and backoff to run out, and for one slow trainer to do the whole job.
Time Deadline(const Job& job, const Reference& reference) {
  const int64_t micro_batches =
      reference.steps() * job.spec().micro_batches() * RoundLength(job.spec());
  const int64_t tasks = micro_batches + 2 * std::ssize(reference.stages());
  return Nemesis::Calm() + 120s + 10 * tasks * job.compute();
}

std::string Awaited(const Cluster& cluster) {
  pb::Status status;
  if (Process* coordinator = cluster.coordinator()) coordinator->node().Describe(status);
  return fmt::format("{} at step {}, awaiting: {}", status.state(), status.step(),
                     status.waiting());
}

}  // namespace

Report Simulate(uint64_t seed, Tracer tracer) {
  const Job job(seed);
  Reference reference(job);
  World world(Scramble(~seed), std::move(tracer));
  if (world.tracing()) {
    world.Trace("the job: {}", job.file().spec().ShortDebugString());
    world.Trace("its model: {}", job.declaration().ShortDebugString());
    for (const pb::Stage& stage : reference.stages()) world.Trace("then {}", Describe(stage));
  }
  Network network(world, kMaxHosts);
  Disk disk(world);
  // First, since the other checkers go by the steps that it has followed.
  FreeChecker free_checker(world, job, reference);
  Trainers trainers(world, job, reference, free_checker);
  Cluster cluster(world, job, network, disk, trainers);
  const bool undisturbed = world.random().Chance(0.03);
  StepChecker step_checker(world, job, reference, undisturbed);
  DiskChecker disk_checker(world, job, reference, disk);
  LineupChecker lineup_checker(world, reference, cluster);
  // Last, so that the checkers have seen a message before it is used as a cue.
  std::optional<Nemesis> nemesis;
  if (!undisturbed && job.script() && world.random().Chance(0.05)) {
    trainers.TemptChief();
  } else if (!undisturbed && job.strategy() != pb::STRATEGY_PS && world.random().Chance(0.1)) {
    lineup_checker.KillOneMember();
  } else if (!undisturbed) {
    nemesis.emplace(world, reference, cluster, network, disk, trainers);
  }

  const Time deadline = Deadline(job, reference);
  while (!world.failed() && !cluster.outcome()) {
    if (world.now() > deadline || !world.RunNextEvent()) {
      world.Fail("the job hangs long after the last fault: {}", Awaited(cluster));
    }
    disk_checker.CheckFiles();
  }
  if (cluster.outcome()) disk_checker.CheckEnd(*cluster.outcome(), trainers);
  return world.report();
}

}  // namespace paceline::sim
