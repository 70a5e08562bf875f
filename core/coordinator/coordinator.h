// The coordinator: says who holds which chunk, writes the job's files, and alone rolls back.
//
// Steps go on without it. All that it knows is on its disk or in its members' reports, so a new one
// picks up a running job without disturbing it. This class only routes messages to its parts, and
// advances them in order. Each part uses only those that are declared before it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "core/commit/task_errors.h"
#include "core/coordinator/arbiter.h"
#include "core/coordinator/planner.h"
#include "core/coordinator/reviewer.h"
#include "core/coordinator/shutdown.h"
#include "core/coordinator/stage_recorder.h"
#include "core/membership/prober.h"
#include "core/runtime/node.h"

namespace paceline {

class Coordinator final : public Node {
 public:
  // `host` names its own traces.
  Coordinator(Environment& env, JobDirectory directory, std::unique_ptr<Planner> planner,
              std::string host = "", GridRules grid_rules = {});

  Slice Place(LinkId link, const pb::Message& message, size_t bytes) override;
  void OnMessage(LinkId link, const pb::Message& message, Slice payload) override;
  void OnClosed(LinkId link) override { job_.members.OnClosed(link); }
  // Takes a checkpoint and exits. The other processes go on.
  void OnTerminate() override { shutdown_.Leave(/*stop_everyone=*/false); }
  Time Advance() override;
  void Describe(pb::Status& status) const override;
  void Measure(pb::Readings& readings) const override;
  [[nodiscard]] Timeouts timeouts() const override { return job_.members.timeouts(); }

  void OnHeartbeat(pb::Role role, uint32_t index, uint64_t instance) {
    job_.members.OnHeartbeat(role, index, instance);
  }
  // Asks for a checkpoint with every step known so far, and returns the last of those.
  Step RequestCheckpoint();
  pb::ProfileSpec::Range RequestProfile(uint32_t steps) { return journal_.RequestProfile(steps); }
  // Pauses the steps, takes a checkpoint and ends every process. The job can be resumed.
  void Stop() { shutdown_.Leave(/*stop_everyone=*/true); }
  // Passes a wish for that many workers on to whoever starts them, through the status.
  void Scale(uint32_t workers) { wanted_workers_ = workers; }

  [[nodiscard]] const Members& members() const { return job_.members; }

 private:
  Download* FindDownload(LinkId link, const pb::Extent& extent);
  void OnReport(const Member& member);
  absl::Status Work();
  // Has a generation hold the job's state, and a group all-reduce if the strategy has one.
  absl::Status RecoverAndRegroup();
  void CheckBudgets();

  std::unique_ptr<Planner> planner_;
  JobContext job_;
  HolderWatch holder_watch_{job_};
  Journal journal_;
  Checkpointer checkpointer_{job_, holder_watch_, journal_};
  Bookkeeper bookkeeper_{job_, holder_watch_, journal_, checkpointer_};
  Ending ending_{job_, journal_, checkpointer_};
  Arbiter arbiter_{job_, holder_watch_, journal_, ending_};
  Generations generations_{job_, holder_watch_, journal_, checkpointer_, ending_, *planner_};
  Regrouper regrouper_;
  Prober prober_{job_.env, job_.members};
  StageRecorder stages_{job_, holder_watch_};
  Reviewer reviewer_{job_, holder_watch_, journal_, ending_};
  Finisher finisher_{job_, holder_watch_, journal_, ending_};
  StatusWriter status_{job_,    holder_watch_, journal_,   checkpointer_,
                       ending_, generations_,  regrouper_, finisher_};
  Shutdown shutdown_{job_,    holder_watch_, journal_,    checkpointer_,
                     ending_, generations_,  bookkeeper_, status_};

  TaskErrors task_errors_;  // Of workers that all-reduce, since their leader does not outlast them.
  std::optional<uint32_t> wanted_workers_;
};

}  // namespace paceline
