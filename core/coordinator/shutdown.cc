#include "core/coordinator/shutdown.h"

#include <fmt/core.h>

#include <string>

#include "core/telemetry/events.h"

namespace paceline {

void Shutdown::Leave(bool stop_everyone) {
  checkpointer_.Request();
  leaving_ = true;
  stop_everyone_ = stop_everyone_ || stop_everyone;
}

void Shutdown::Advance() {
  MaybeHalt();
  if (ending_.result()) return;
  const std::optional<Ending::Failure>& failure = ending_.failure();
  const std::vector<const Member*> holders = holder_watch_.LeavingHolders();
  // When only the coordinator leaves, the steps go on without it.
  const bool pauses = stop_everyone_ || failure || !holders.empty();
  if (pauses && job_.plan().pause() == 0)
    job_.Amend().set_pause(job_.plan().incarnation() << 32 | ++pauses_);
  // A holder that has left may have been ready for the next step, which the leader would commit and
  // the rollback then lose. So the pause lasts until the job has its whole state again.
  if (!pauses && job_.plan().pause() != 0 && holder_watch_.Intact()) job_.Amend().clear_pause();
  if (leaving_ != job_.plan().coordinator_leaving()) job_.Amend().set_coordinator_leaving(leaving_);
  if (!pauses && !leaving_) return departure_.reset();

  if (!departure_) departure_.emplace(job_.members.timeouts(), job_.env.Now());
  const Departure::Outcome outcome = departure_->Review(DepartureScene(), job_.env.Now());
  if (outcome == Departure::Outcome::kPending || checkpointer_.committing()) return;
  if (failure) {
    const bool recorded = job_.progress.step() >= failure->after || job_.env.Now() >= failure->by;
    if (recorded) ending_.End("Failed", kExitFailed, failure->message);
  } else if (outcome == Departure::Outcome::kGivenUp && holder_watch_.has_run()) {
    GiveUpCheckpoint(holders);
  } else if (stop_everyone_) {
    ForgetGroup();
    ending_.End("Stopped", kExitInterrupted, "the job was stopped on request");
  } else if (leaving_) {
    journal_.Note(
        MakeEvent(pb::Event::KIND_ENDED, "the coordinator was asked to exit", "", "Stopped"));
    if (job_.directory.claimed()) bookkeeper_.Publish();
    job_.env.Exit(kExitInterrupted);
  } else if (!holder_watch_.IsHandingOver()) {
    for (const Member* holder : holders) Dismiss(*holder, kExitInterrupted, "it was asked to exit");
  }
}

void Shutdown::MaybeHalt() {
  const Member* leader = holder_watch_.Intact() ? holder_watch_.Leader() : nullptr;
  if (leader == nullptr || !leader->report.has_halt()) return;
  const pb::Halt& halt = leader->report.halt();
  if (job_.checkpoint_step() >= halt.step()) ending_.End("Failed", kExitFailed, halt.reason());
}

Departure::Scene Shutdown::DepartureScene() const {
  Departure::Scene scene{.committed = job_.progress.step(), .checkpoint = job_.checkpoint_step()};
  const Member* leader = holder_watch_.Intact() ? holder_watch_.Leader() : nullptr;
  const bool lost = holder_watch_.HasLostState();
  scene.running = leader != nullptr && !job_.members.IsSilent(*leader) && !job_.Trained() && !lost;
  if (scene.running) {
    const pb::Pause& pause = leader->report.pause();
    scene.satisfied =
        job_.plan().pause() == 0
            ? job_.checkpoint_step() >= checkpointer_.wanted_step()
            : pause.number() == job_.plan().pause() && job_.checkpoint_step() >= pause.step();
  }
  const bool inherited = !holder_watch_.has_run() && !generations_.origin() &&
                         job_.fence().generation > 0 && !job_.Trained();
  scene.uninformed = inherited && job_.members.MayYetDial();
  scene.lost = lost || (!holder_watch_.has_run() && !scene.uninformed);

  const Time since = departure_->looked();
  const Collector* collector = checkpointer_.collector();
  scene.moved =
      job_.CheckpointTrouble().empty() &&
      (job_.members.last_worked() > since || (collector != nullptr && collector->Moved(since)));
  return scene;
}

void Shutdown::GiveUpCheckpoint(const std::vector<const Member*>& holders) {
  std::string why = job_.CheckpointTrouble();
  if (why.empty() && holder_watch_.HasLostState()) why = "a process that held a part of it is gone";
  if (why.empty()) {
    why = fmt::format("it made no progress for {:g} seconds",
                      ToSeconds(job_.members.timeouts().stuck));
    if (const std::string awaited = status_.Awaited(); !awaited.empty()) why += ", and " + awaited;
  }
  const std::string message = fmt::format(
      "stopped without a checkpoint of step {}: {}. The last checkpoint is that of step {}",
      uint64_t{job_.progress.step()}, why, uint64_t{job_.checkpoint_step()});
  if (stop_everyone_) return ending_.End("Failed", kExitFailed, message);
  for (const Member* holder : holders) Dismiss(*holder, kExitFailed, message);
  if (!leaving_) return;
  job_.env.Log(Severity::kWarning, message);
  journal_.Note(MakeEvent(pb::Event::KIND_ENDED, message, "", "Stopped"));
  job_.env.Exit(kExitFailed);
}

void Shutdown::Dismiss(const Member& holder, ExitStatus status, const std::string& reason) {
  const std::string& refusal = holder.report.refusal();
  if (refusal.empty()) return job_.members.DismissOnce(holder, status, reason);
  job_.members.DismissOnce(holder, kExitBadInput,
                           status == kExitFailed ? refusal + "; " + reason : refusal);
}

// The group's members are about to exit, so whoever resumes the job need not wait for them.
void Shutdown::ForgetGroup() {
  if (!job_.directory.claimed() || !job_.directory.state().has_group()) return;
  pb::JobState state = job_.directory.state();
  state.clear_group();
  job_.directory.Save(state).IgnoreError();
}

}  // namespace paceline
