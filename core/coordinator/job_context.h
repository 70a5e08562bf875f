// What every part of a coordinator works on: the job's files, its members, the plan that they
// follow, and how far the steps have got.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/checkpoint/job_directory.h"
#include "core/coordinator/disk_retry.h"
#include "core/membership/group_picker.h"
#include "core/membership/members.h"
#include "core/telemetry/progress.h"

namespace paceline {

class JobContext {
 public:
  JobContext(Environment& environment, JobDirectory files);

  [[nodiscard]] const pb::Plan& plan() const { return plan_; }
  // Each call makes a new plan, which every member is then sent.
  pb::Plan& Amend();
  // Makes the state durable. Nothing in it may go into the plan before that.
  absl::Status Save(const pb::JobState& state);

  // Keeps the worker of instance `current` while it answers, and otherwise picks one that is
  // `able`. Null if there is none.
  [[nodiscard]] const Member* Appoint(uint64_t current,
                                      const std::function<bool(const Member&)>& able) const;
  void AppointChief(bool (*able)(const pb::Report&));

  [[nodiscard]] Fence fence() const;
  [[nodiscard]] Step checkpoint_step() const;
  [[nodiscard]] bool has_group() const;
  // How many servers are to hold each chunk.
  [[nodiscard]] uint32_t server_copies() const;
  // This generation has each chunk on several servers, as the spec still wants.
  [[nodiscard]] bool has_server_copies() const;
  // Whether the step leader changes with the group, and may take a step along that only it knew of.
  [[nodiscard]] bool leader_moves() const {
    return servers == 0 || !directory.state().chunk_servers().empty();
  }
  // The newest checkpoint is of the job's final step.
  [[nodiscard]] bool Trained() const;
  // What the disk has against a checkpoint, or empty.
  [[nodiscard]] const std::string& CheckpointTrouble() const;

  Environment& env;
  JobDirectory directory;
  const uint32_t servers;
  Members members;
  GroupPicker picker;
  Progress progress;
  // For the job's state, the ledger and the checkpoints, each of which may be in trouble alone.
  DiskRetry state_retry{env};
  DiskRetry ledger_retry{env};
  DiskRetry checkpoint_retry{env};

 private:
  pb::Plan plan_;
};

}  // namespace paceline
