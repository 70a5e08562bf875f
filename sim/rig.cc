#include "sim/rig.h"

#include <utility>

#include "proto/status.pb.h"
#include "sim/nemesis.h"

namespace paceline::sim {
namespace {

// Time for every timeout and backoff to run out, and for one slow trainer to do the whole job.
Time Deadline(const Job& job, const Reference& reference) {
  const int64_t micro_batches =
      reference.steps() * job.spec().micro_batches() * RoundLength(job.spec());
  const int64_t tasks = micro_batches + 2 * std::ssize(reference.stages());
  return Nemesis::Calm() + 150s + 10 * tasks * (job.compute() + 4 * job.pace().pass) +
         200 * job.pace().pass;
}

std::string Awaited(const Cluster& cluster) {
  pb::Status status;
  if (Process* coordinator = cluster.coordinator()) coordinator->node().Describe(status);
  return fmt::format("{} at step {}, awaiting: {}", status.state(), status.step(),
                     status.waiting());
}

}  // namespace

Rig::Rig(const Job& of, uint64_t key, double chance_of_calm, Tracer tracer)
    : job(of),
      reference(job),
      world(key, job.pace(), std::move(tracer)),
      network(world, kMaxHosts),
      disk(world),
      async_checker(world, job, reference),
      trainers(world, job, reference, async_checker),
      cluster(world, job, network, disk, trainers),
      undisturbed(world.random().Chance(chance_of_calm)),
      step_checker(world, job, reference, undisturbed),
      disk_checker(world, job, reference, disk),
      group_checker(world, reference, cluster),
      rollback_checker(world, job, reference, cluster, network, disk) {
  if (!world.tracing()) return;
  world.Trace("the job: {}", job.file().spec().ShortDebugString());
  world.Trace("a pass over its model takes {:.3f} s", ToSeconds(job.pace().pass));
  world.Trace("its model: {}", job.declaration().ShortDebugString());
  for (const pb::Stage& stage : reference.stages()) world.Trace("then {}", Describe(stage));
}

Report Rig::Run() {
  RunUntil([] { return false; });
  if (const auto outcome = cluster.outcome()) disk_checker.CheckEnd(*outcome, trainers);
  return world.report();
}

bool Rig::RunUntil(const std::function<bool()>& reached) {
  const Time deadline = Deadline(job, reference);
  while (!world.failed() && !cluster.outcome()) {
    if (reached()) return true;
    if (world.now() > deadline || !world.RunNextEvent()) {
      world.Fail("the job hangs long after the last fault: {}", Awaited(cluster));
    }
    disk_checker.CheckFiles();
  }
  return false;
}

}  // namespace paceline::sim
