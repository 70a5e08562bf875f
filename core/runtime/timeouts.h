// How long the processes of a job wait for each other, and why. docs/running.md has the main ones.
//
// None of these bounds how long work may take, since that grows with the model and with the load on
// the machine. Each bounds a time without any sign of life or of progress.
#pragma once

#include <algorithm>
#include <chrono>

#include "core/base/types.h"
#include "proto/job.pb.h"

namespace paceline {

// News that only helps the leader to notice a late micro-batch waits so long for other news. That
// spares a short step half of its messages, and no micro-batch is late so soon.
inline constexpr Duration kTimeToBunch = std::chrono::milliseconds(5);

struct Timeouts {
  explicit Timeouts(const pb::JobSpec& spec = pb::JobSpec::default_instance())
      : heartbeat(FromSeconds(spec.heartbeat_seconds())),
        trainer_task(FromSeconds(spec.step_timeout_seconds())) {}

  // Between two signs of life.
  Duration heartbeat;
  // A trainer that has had one task for so long is restarted. Only its user knows what is too long.
  Duration trainer_task;

  // When a step of a group is late, its members are asked to report, and have at least this long.
  // That outlasts a pause for a container's CPU limit. A loop that is held up for half of it has
  // another thread answer.
  Duration probe = heartbeat * 3 / 20;
  // The leader sends a step's line of the ledger within milliseconds, unless it is gone. A job that
  // fails waits so long for the last lines.
  Duration last_records = heartbeat;
  // No shorter wait is named in the status, and no trainer is blamed for one.
  Duration stall = 2 * heartbeat;
  // A process that has missed two heartbeats is silent, and a peer that has not answered a call is
  // out of reach. Workers go on without such a one, which is cheap while another has its state.
  Duration silence = 3 * heartbeat;
  // Once the chief has exited, the other trainers may finish their programs, or show that the job
  // goes on.
  Duration trainer_exit = 5 * heartbeat;
  // An object store has not answered a call that the coordinator's loop may wait for, or one that
  // only a background task does. Either is tried again later, before anything counts as stuck.
  Duration store_call = 6 * heartbeat;
  Duration store_transfer = 16 * heartbeat;
  // A worker that was out of reach stays out, so that a bad link does not stop every step.
  Duration exclusion = 10 * heartbeat;
  // A trainer that waits in a reduction says so all the time, but a GPU's driver may hold it up.
  Duration driver_call = 10 * heartbeat;
  // The supervisor replaces a process that gives no sign of life. That may cost a rollback.
  Duration frozen = 15 * heartbeat;
  // A process whose link has closed has had time to dial again, or to be replaced, and is taken for
  // dead.
  Duration absence = 15 * heartbeat;
  // One that was silent before its link closed may only be cut off. If it is the last to hold some
  // state, it is up to its supervisor to replace it. This is for one that the job has been scaled
  // down from, which nobody will.
  Duration abandonment = std::max(absence, trainer_task);
  // An event loop, a background task or the checkpoint of a stop has made no progress at all.
  Duration stuck = 30 * heartbeat;
};

}  // namespace paceline
