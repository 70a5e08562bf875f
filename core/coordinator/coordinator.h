// The coordinator: says who holds which shard, writes the job's files, and alone rolls back.
//
// Steps go on without it. All that it knows is on its disk or in its members' reports, so a new one
// picks up a running job without disturbing it. It rolls back when a shard's state is lost, which
// it learns from the replacement joining, and never on a suspicion: a server that is merely slow,
// frozen or cut off is waited for, by name. Workers that all-reduce each hold everything, so one of
// those is left behind at the first suspicion.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/coordinator/budgets.h"
#include "core/coordinator/chore.h"
#include "core/coordinator/chronicle.h"
#include "core/coordinator/collection.h"
#include "core/coordinator/lineup_picker.h"
#include "core/coordinator/members.h"
#include "core/coordinator/progress.h"
#include "core/coordinator/stragglers.h"
#include "core/model/agenda.h"
#include "core/model/placement.h"
#include "core/node/membership.h"
#include "core/node/node.h"
#include "core/step/mishaps.h"
#include "core/storage/job_directory.h"

namespace paceline {

class Coordinator final : public Node {
 public:
  Coordinator(Environment& env, JobDirectory directory, Identity self = {});

  Slice Place(LinkId link, const pb::Message& message, size_t bytes) override;
  void OnMessage(LinkId link, const pb::Message& message, Slice payload) override;
  void OnClosed(LinkId link) override;
  // Takes a checkpoint and exits. The other processes go on.
  void OnTerminate() override;
  Time Advance() override;
  void Describe(pb::Status& status) const override;
  void Measure(pb::Readings& readings) const override;

  // Asks for a checkpoint with every step known so far, and returns the last of those.
  Step RequestCheckpoint();
  // Has that many steps traced, from the first that every process can hear of in time.
  pb::ProfileSpec::Range RequestProfile(uint32_t steps);
  // Takes a checkpoint and ends every process. The job can be resumed.
  void Stop();
  // Passes a wish for that many workers on to whoever starts them, through the status.
  void Scale(uint32_t workers) { wanted_workers_ = workers; }
  [[nodiscard]] const Members& members() const { return members_; }

 private:
  struct Ending {
    pb::Result result;
    ExitStatus status = kExitSucceeded;
    Time exit_by{};
  };

  struct Failure {
    std::string message;
    Step after;
    Time by;
  };

  void OnReport(const Member& member);
  // Unless `message` is empty, the job will fail once the ledger has the steps up to `after`. Their
  // lines come from the lead, in batches, so the news may well have overtaken them.
  void Fail(const std::string& message, Step after);
  void OnFetch(LinkId link, const pb::Extent& extent);

  void OnRecord(const pb::StepRecord& record);
  void TraceStep(const pb::StepRecord& record, std::optional<double> began);
  void OnTrace(LinkId link, const pb::Trace& subject, const Slice& text);
  void Note(pb::Event event);
  // The ledger has been cut back to that step.
  void GoBackTo(Step step);
  void KeepChronicle();

  absl::Status Work();
  absl::Status Claim();
  absl::Status KeepLedger();
  absl::Status KeepRetired();
  absl::Status MakeFirstCheckpoint();
  absl::Status MaybeRollBack();
  absl::Status RollBack(const std::vector<const Member*>& servers);
  absl::Status MaybeChangeLineup();
  absl::Status MaybeOpenLineup();
  absl::Status MaybeRecordStage();
  absl::Status RecordStage(const pb::Stage& stage);
  absl::Status MaybeCheckpoint();
  absl::Status Collect(pb::Manifest manifest, std::span<const Collection::Holder> holders);
  absl::Status MaybeFinish();
  void MaybeOpen();
  void KeepBudgets();
  void MaybeHalt();
  void MaybeLeave();
  void Publish();

  void End(std::string state, ExitStatus status, std::string message);
  void Linger(const Ending& ending);

  // Returns whether any worker awaits a call that runs once.
  bool AppointRunner();
  // Whether it has reached a stage of that kind, as the job's next.
  [[nodiscard]] bool Proposes(const Member& worker, pb::Stage::Kind kind) const;
  void AppointChief(bool (*able)(const pb::Report&));
  // Keeps `current` while it answers, and otherwise picks a worker that is `able`, if there is one.
  [[nodiscard]] const Member* Appoint(uint64_t current,
                                      const std::function<bool(const Member&)>& able) const;
  // All of them in order, or none if one is not connected.
  [[nodiscard]] std::optional<std::vector<const Member*>> Servers() const;
  // Null unless a lineup is open, and its first member is there with the state.
  [[nodiscard]] const Member* FirstMember() const;
  // The process that has the lead, or null.
  [[nodiscard]] const Member* Leader() const;
  [[nodiscard]] LineupPicker::Scene Scene() const;
  [[nodiscard]] bool HoldsItsShard(const Member& server) const;
  // Whether it is this generation's, and nothing that it has let go of is lost.
  [[nodiscard]] bool CanGoOn(const Member& server);
  [[nodiscard]] bool HasOutrunTheDisk(const Member& member);
  [[nodiscard]] bool ServersAreIntact() const;
  // And the workers too, if they hold anything.
  [[nodiscard]] bool Intact() const;
  [[nodiscard]] bool Trained() const;
  // What the disk has against a checkpoint, or empty.
  [[nodiscard]] const std::string& CheckpointTrouble() const;
  [[nodiscard]] Step checkpoint_step() const;
  [[nodiscard]] Fence fence() const;
  // Each call makes a new plan, which every member is then sent.
  pb::Plan& Amend();

  [[nodiscard]] std::string State() const;
  [[nodiscard]] std::string Awaited() const;
  [[nodiscard]] std::string AwaitedOfLineup() const;
  [[nodiscard]] std::string Churn() const;

  Environment& env_;
  Identity self_;
  JobDirectory directory_;
  uint32_t servers_;
  Members members_;
  LineupPicker picker_;
  BudgetKeeper budgets_;
  pb::Plan plan_;
  Progress progress_;
  Stragglers stragglers_;
  std::unique_ptr<Chronicle> chronicle_;  // Once the directory is claimed.
  Mishaps mishaps_;  // Of workers that all-reduce, since a lineup does not outlast them.

  // The checkpoint that this generation started from, if this incarnation started it.
  std::optional<Checkpoint> origin_;
  bool must_roll_back_ = false;
  std::optional<Collection> collection_;
  std::optional<double> checkpoint_seconds_;  // That the last one took.
  Step wanted_step_{};
  uint32_t lineups_ = 0;  // That this incarnation has announced.
  // The lineups that have opened after one and the same step.
  struct {
    Step after{};
    Time since{};
    uint32_t count = 0;
  } tries_;
  std::string digest_;
  Time end_by_ = kNever;  // When a chief's exit counts, though other trainers still run.

  Chore ledger_chore_;
  Chore checkpoint_chore_;
  Chore state_chore_;
  Time next_ledger_sync_{};

  std::string last_refusal_;
  std::set<std::string> warnings_;  // From trainers.
  std::optional<uint32_t> wanted_workers_;
  Time leave_by_ = kNever;
  bool stop_everyone_ = false;
  std::optional<Failure> failure_;
  std::optional<Ending> ending_;
};

}  // namespace paceline
