#include "cli/launcher/launcher.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <optional>
#include <utility>

#include "cli/help.h"
#include "cli/launcher/console.h"
#include "cli/launcher/fleet.h"
#include "cli/launcher/footprint.h"
#include "core/base/printable.h"
#include "core/base/status_macros.h"
#include "core/checkpoint/foreign_files.h"
#include "core/checkpoint/job_directory.h"
#include "core/model/sources.h"
#include "core/runtime/identity.h"
#include "core/spec/job_spec.h"
#include "core/spec/s3_url.h"
#include "io/posix/locked_directory.h"
#include "io/s3/anywhere.h"
#include "io/s3/stored_job.h"
#include "services/worker/gpus.h"
#include "trainer/builtin/data_sources.h"

namespace paceline {
namespace {

// Every process sends a pulse a second, from a thread that does nothing else.
constexpr int kSilentSeconds = 3;
// `timeout` and other wrappers deliver one signal twice: to their child, and to its process group.
// A signal that follows the first as closely as this is taken for the same request.
constexpr Duration kSameRequest = std::chrono::milliseconds(500);
constexpr const char* kLauncherLock = ".launcher.lock";

void PrintSuccess(const pb::Result& result, const std::string& out) {
  fmt::print("Succeeded after {} steps.\n", result.step());
  if (result.skipped_steps() > 0)
    fmt::print("  {:<14} {}\n", "skipped steps", result.skipped_steps());
  if (result.rollbacks() > 0) fmt::print("  {:<14} {}\n", "rollbacks", result.rollbacks());
  if (result.mismatches() > 0) fmt::print("  {:<14} {}\n", "mismatches", result.mismatches());
  if (result.has_not_repeatable_because()) {
    fmt::print("  {:<14} {}\n", "not repeatable", Printable(result.not_repeatable_because()));
  }
  for (const auto& [name, value] : std::map(result.metrics().begin(), result.metrics().end())) {
    fmt::print("  {:<14} {:.4f}\n", Printable(name), value);
  }
  fmt::print("  {:<14} {}\n  {:<14} {}\n", "model", ModelPath(out), "sha256",
             result.weights_digest());
}

void SayAlreadyFinished(const std::string& home) {
  fmt::print(stderr, "{} is already finished; give another {}--out to train it again.\n", home,
             IsS3Url(home) ? "storage.url and " : "");
}

absl::Status CheckNothingIsInTheWay(Disk& disk, const std::string& out) {
  RETURN_IF_ERROR(CheckNoForeignFiles(disk, out));
  const bool is_ours =
      HoldsAJob(disk, out) || disk.Open(out + "/" + kLauncherLock, FileSystem::Mode::kRead).ok();
  if (is_ours) return absl::OkStatus();
  return CheckNamesAreFree(disk, out, {"spec.json", "secret", "processes.json"});
}

// The workers would find out too, but only once this run had changed the job's files.
absl::Status CheckData(const JobDirectory& directory) {
  const Sources& recorded = directory.state().history().sources();
  if (recorded.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Sources now, ChecksumData(directory.spec().data()));
  return CheckFixedSources(recorded, now);
}

class Launcher {
 public:
  Launcher(const pb::TrainingJob& job, LockedDirectory& directory, bool under_review)
      : job_(job),
        directory_(directory),
        out_(directory.root()),
        timeouts_(job.spec()),
        signals_(loop_, [this](int signal) { OnSignal(signal); }) {
    status_.set_under_review(under_review);
  }

  absl::StatusOr<ExitStatus> Run(uint32_t servers) {
    // The workers that do have GPUs would begin, while the others were still finding out.
    const pb::Workers& workers = job_.spec().workers();
    RETURN_IF_ERROR(
        Gpus().CheckRoomFor(int64_t{workers.replicas()} * workers.trainers(), job_.spec()));
    const Footprint footprint(directory_);
    ASSIGN_OR_RETURN(fleet_, Fleet::Create(loop_, job_, servers, directory_));
    console_.Say("Watch it at " + fleet_->page_address());
    while (!JobIsOver() && !impatient_ && !coordinator_is_lost_) {
      if (interrupted_at_ || cause_) Stop();
      RETURN_IF_ERROR(StartWhatIsDue());
      Turn(NextStart());
      if (const absl::Status in_place = directory_.CheckInPlace(); !in_place.ok()) {
        cause_ = {kExitFailed, std::string(in_place.message())};
      }
      if (!stopping_) FollowScale();
      for (auto& [place, member] : fleet_->members()) Supervise(place, member);
    }
    if (JobIsOver() && !stopping_) AwaitMembers();
    if (JobIsOver()) AwaitCoordinator();
    const std::optional<Child::Exit> exit = fleet_->coordinator().TakeExit();
    fleet_.reset();
    if (status_.under_review()) footprint.Erase();
    console_.Finish(status_);
    return Conclude(exit && exit->status == kExitBadInput ? kExitBadInput : kExitFailed);
  }

 private:
  // Why the launcher itself gives the job up.
  struct Cause {
    ExitStatus status;
    std::string message;
  };

  [[nodiscard]] bool JobIsOver() const {
    return status_.state() == "Succeeded" || status_.state() == "Failed" ||
           status_.state() == "Stopped";
  }

  // A closing terminal sends SIGHUP more than once, and nobody is left there to be in a hurry.
  void OnSignal(int signal) {
    const Time now = EventLoop::Now();
    if (!interrupted_at_) interrupted_at_ = now;
    impatient_ = impatient_ || (signal != SIGHUP && now > *interrupted_at_ + kSameRequest);
  }

  // The coordinator decides how long the checkpoint is worth waiting for. Until it has, processes
  // that die are still replaced, which shows it at once whether any state is lost.
  void Stop() {
    if (!std::exchange(stopping_, true) && !cause_) {
      console_.Say("taking a checkpoint; interrupt again to stop at once");
    }
    fleet_->coordinator().RequestStop();
  }

  absl::Status StartWhatIsDue() {
    for (auto& [place, member] : fleet_->members()) {
      RETURN_IF_ERROR(member.process.MaybeStart(EventLoop::Now()));
    }
    return absl::OkStatus();
  }

  Time NextStart() {
    Time next = kNever;
    for (auto& [place, member] : fleet_->members())
      next = std::min(next, member.process.start_at());
    return next;
  }

  // Waits for one round of events, and shows what they brought.
  void Turn(Time deadline) {
    loop_.RunOnce(std::min(deadline, next_tick_));
    const Time now = EventLoop::Now();
    if (now >= next_tick_) {
      next_tick_ = now + std::chrono::seconds(1);
      for (auto& [place, member] : fleet_->members()) member.process.Tick();
    }
    const Supervised& coordinator = fleet_->coordinator();
    if (coordinator.pulse().has_status()) status_ = coordinator.pulse().status();
    if (coordinator.silent_seconds() >= kSilentSeconds) {
      status_.set_waiting("the coordinator has stopped answering; steps go on without it");
    }
    furthest_ = std::max(furthest_, Step{status_.step()});
    console_.Show(status_, now);
    fleet_->Publish();
  }

  void FollowScale() {
    if (!status_.has_wanted_workers() || status_.wanted_workers() == fleet_->workers()) return;
    console_.Say(
        fmt::format("scaling from {} to {} workers", fleet_->workers(), status_.wanted_workers()));
    fleet_->SetWorkers(status_.wanted_workers());
  }

  void Supervise(Fleet::Place place, Fleet::Member& member) {
    if (JobIsOver()) return;
    Supervised& process = member.process;
    const std::string name = ProcessName(place.first, place.second);
    const std::string ailment = AilmentOf(process);
    if (!ailment.empty()) process.Signal(SIGKILL);
    std::optional<Child::Exit> exit = process.TakeExit();
    if (!exit || fleet_->IsSurplus(place)) return;
    if (!ailment.empty()) exit->how = ailment;
    const bool is_coordinator = place.first == pb::ROLE_COORDINATOR;

    const Time now = EventLoop::Now();
    const int32_t limit = job_.spec().backoff_limit();
    if (exit->status == kExitSucceeded) {
      // It was dismissed, and the coordinator is about to say so unless it has just died.
      return process.StartAt(now + std::chrono::seconds(1));
    }
    if (exit->status == kExitBadInput) {
      const std::string& said = process.pulse().status().message();
      GiveUp({kExitBadInput, said.empty() ? name + " " + exit->Describe() : said}, is_coordinator);
    } else if (exit->status == kExitInterrupted) {
      if (stopping_ && !is_coordinator) return;
      if (!stopping_) console_.Say(name + " left; replacing it");
      process.StartAt(now);
    } else if (const std::optional<Duration> delay = member.budget.Spend(furthest_, limit)) {
      console_.Say(fmt::format("{} {}; replacing it", name, exit->how));
      process.StartAt(now + *delay);
    } else {
      GiveUp(
          {kExitFailed, fmt::format("{} used up backoffLimit ({} restarts without progress): it {}",
                                    name, limit, exit->Describe())},
          is_coordinator);
    }
  }

  // Why it has to be replaced, or nothing.
  [[nodiscard]] std::string AilmentOf(const Supervised& process) const {
    if (std::chrono::seconds(process.silent_seconds()) >= timeouts_.frozen) {
      return fmt::format("was frozen for {:g} seconds", ToSeconds(timeouts_.frozen));
    }
    return process.pulse().stuck().empty() ? "" : "was stuck: " + process.pulse().stuck();
  }

  void GiveUp(Cause cause, bool on_the_coordinator) {
    if (!cause_) cause_ = std::move(cause);
    coordinator_is_lost_ = coordinator_is_lost_ || on_the_coordinator;
  }

  void AwaitMembers() {
    const auto is_exiting = [&](const auto& entry) {
      const Supervised& process = entry.second.process;
      // Once the coordinator has gone, only trainers are worth waiting for.
      return entry.first.first != pb::ROLE_COORDINATOR && process.running() &&
             process.silent_seconds() < kSilentSeconds &&
             (fleet_->coordinator().running() || !process.pulse().trainers().empty());
    };
    const Time deadline = EventLoop::Now() + timeouts_.trainer_exit + timeouts_.heartbeat;
    while (std::ranges::any_of(fleet_->members(), is_exiting) && !interrupted_at_ &&
           EventLoop::Now() < deadline) {
      Turn(deadline);
    }
  }

  // The job is over, so the signal only cuts its lingering short.
  void AwaitCoordinator() {
    const Supervised& coordinator = fleet_->coordinator();
    coordinator.Signal(SIGTERM);
    stopping_ = true;
    while (coordinator.running() && AilmentOf(coordinator).empty() && !impatient_) Turn(kNever);
  }

  void SayFailure(const std::string& message) {
    console_.Say((status_.under_review() ? "Refused: " : "Failed: ") + message);
    if (!status_.under_review() && directory_.CheckInPlace().ok()) {
      console_.Say(AdviceOnFailure(message, out_));
    }
  }

  ExitStatus Conclude(ExitStatus if_failed) {
    pb::Result result;
    result.set_step(status_.step());
    result.set_skipped_steps(status_.skipped_steps());
    result.set_rollbacks(status_.rollbacks());
    result.set_checked_micro_batches(status_.checked_micro_batches());
    result.set_mismatches(status_.mismatches());
    *result.mutable_quarantines() = status_.quarantines();
    if (status_.has_not_repeatable_because()) {
      result.set_not_repeatable_because(status_.not_repeatable_because());
    }
    if (status_.state() == "Succeeded") {
      if (status_.under_review()) SayAlreadyFinished(HomeOf(out_));
      result.set_weights_digest(status_.weights_digest());
      *result.mutable_metrics() = status_.metrics();
      PrintSuccess(result, out_);
      return kExitSucceeded;
    }
    if (status_.state() == "Failed" && !cause_) {
      SayFailure(status_.message());
      return if_failed;
    }
    if (cause_) {
      SayFailure(cause_->message);
      result.set_state("Failed");
      result.set_message(cause_->message);
      // Until the coordinator has claimed the directory, any result there is not this run's.
      if (status_.ready() && !status_.under_review()) {
        WriteResult(directory_, out_, result).IgnoreError();
      }
      return cause_->status;
    }
    const std::string unsaved =
        status_.step() > status_.checkpoint_step()
            ? fmt::format(" without a checkpoint of step {}", status_.step())
            : "";
    console_.Say(status_.has_checkpoint_step()
                     ? fmt::format("Stopped{}. The same command resumes from step {}.", unsaved,
                                   status_.checkpoint_step())
                     : "Stopped before training began.");
    return kExitInterrupted;
  }

  const pb::TrainingJob& job_;
  LockedDirectory& directory_;
  const std::string& out_;
  Timeouts timeouts_;
  EventLoop loop_;
  TerminationSignals signals_;
  std::optional<Time> interrupted_at_;
  bool stopping_ = false;
  bool impatient_ = false;  // Interrupted again.
  std::unique_ptr<Fleet> fleet_;
  Console console_;
  Time next_tick_{};

  pb::Status status_;  // The coordinator's last.
  Step furthest_{};
  std::optional<Cause> cause_;
  bool coordinator_is_lost_ = false;
};

}  // namespace

absl::StatusOr<ExitStatus> Launch(const pb::TrainingJob& job, const std::string& out) {
  Disk disk;
  RETURN_IF_ERROR(CheckNothingIsInTheWay(disk, out));
  RETURN_IF_ERROR(CheckStorage(out, job.spec()));
  RETURN_IF_ERROR(WithAdvice(disk.MakeDirectory(out), "Give another --out"));
  const auto lock = LockedDirectory::Lock(out, kLauncherLock);
  if (absl::IsAlreadyExists(lock.status())) {
    return absl::AlreadyExistsError(
        fmt::format("another `paceline run` is using {}: stop it, or give another --out", out));
  }
  // The coordinator will look too, but by then this run would have left its own files there.
  const pb::StorageSpec& storage = job.spec().storage();
  const std::string home = storage.has_url() ? HomeOf(storage.url()) : out;
  Anywhere files(disk);
  ASSIGN_OR_RETURN(const JobDirectory directory,
                   JobDirectory::Open(files, home, job, /*fresh_id=*/0));
  RETURN_IF_ERROR(CheckData(directory));
  // Of a built-in model, that check has left nothing to review.
  const bool is_the_same = !directory.under_review() || job.spec().has_model();
  if (const std::optional<pb::Result>& result = directory.success(); result && is_the_same) {
    SayAlreadyFinished(home);
    // Only a coordinator copies a bucket's files to `out`.
    if (home == out) {
      PrintSuccess(*result, out);
      return kExitSucceeded;
    }
  }
  RETURN_IF_ERROR(lock.status());
  const uint32_t servers = ServerCount(directory.spec());
  fmt::print(stderr, "{} {} in {} (workers: {}, parameter servers: {})\n",
             directory.newest() == nullptr ? "Starting"
             : directory.under_review()    ? "Checking"
                                           : "Resuming",
             job.metadata().name(), home, job.spec().workers().replicas(), servers);
  return Launcher(job, **lock, directory.under_review()).Run(servers);
}

}  // namespace paceline
