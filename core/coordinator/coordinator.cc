#include "core/coordinator/coordinator.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/base/status_macros.h"
#include "core/runtime/meter.h"
#include "core/telemetry/trace_sender.h"
#include "proto/status.pb.h"

namespace paceline {
namespace {

// Every deadline here but a probe's is coarse, so one slow tick serves them all.
constexpr Duration kTick = std::chrono::milliseconds(250);

}  // namespace

Coordinator::Coordinator(Environment& env, JobDirectory directory, std::unique_ptr<Planner> planner,
                         std::string host, GridRules grid_rules)
    : planner_(std::move(planner)),
      job_(env, std::move(directory)),
      journal_(job_, std::move(host)),
      regrouper_(job_, holder_watch_, journal_, checkpointer_, generations_, *planner_,
                 grid_rules) {
  env.meter().tracer().Follow(job_.plan());
  if (const auto& success = job_.directory.success(); success && !job_.directory.under_review()) {
    ending_.Succeed(*success);
  }
}

Slice Coordinator::Place(LinkId link, const pb::Message& message, size_t bytes) {
  if (message.has_trace()) return bytes <= kMaxTraceBytes ? HeapSlice(bytes) : Slice();
  Download* download = FindDownload(link, message.fetched());
  if (download == nullptr || !job_.fence().Admits(message) || !message.has_fetched()) return {};
  return download->Place(message.fetched(), bytes);
}

void Coordinator::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (message.has_report()) {
    if (const Member* member = job_.members.OnReport(link, message)) OnReport(*member);
    return;
  }
  job_.members.OnTraffic(link);
  if (!job_.directory.claimed() || !job_.fence().Admits(message)) return;

  for (const pb::StepRecord& record : message.records().records()) {
    // A holder that was left behind may have taken a step that the others have had to take again.
    if (job_.leader_moves() && message.group() != job_.directory.state().group().number()) break;
    job_.directory.ledger()->Add(record);
    task_errors_.Forget({0, record.step() + 1});
    if (journal_.OnRecord(record)) arbiter_.OnRecord(record);
  }
  if (message.has_trace()) journal_.OnTrace(link, message.trace(), payload);
  if (message.has_task_error()) {
    task_errors_.Add(message.task_error());
    ending_.FailAfter(Step{message.task_error().step() - 1}, task_errors_.failure());
  }
  if (message.has_fetch()) generations_.OnFetch(link, message.fetch());
  if (Gathering* gathering = checkpointer_.gathering(); gathering && message.has_uploaded()) {
    gathering->OnUploaded(message.uploaded());
  }
  if (Download* download =
          message.has_fetched() ? FindDownload(link, message.fetched()) : nullptr) {
    download->OnFetched(message.fetched(), std::move(payload));
  }
}

Time Coordinator::Advance() {
  job_.members.Tick();
  const Time next_probe = prober_.Advance(job_.plan().group(), job_.progress.step());
  // First, so that a fault is noted before what it brings about, and a step before the ledger has
  // it: a successor goes on from the ledger.
  journal_.Flush();
  if (const absl::Status status = ending_.result() ? absl::OkStatus() : Work(); !status.ok()) {
    // The job goes on under a successor, so the members must not be told that it is over.
    if (const absl::Status place = job_.directory.files().CheckInPlace();
        absl::IsCancelled(place)) {
      job_.env.Log(Severity::kWarning, std::string(place.message()));
      job_.env.Exit(kExitInterrupted);
      return kNever;
    }
    const bool failed = absl::IsDataLoss(status) || absl::IsAborted(status);
    ending_.End("Failed", failed ? kExitFailed : kExitBadInput, std::string(status.message()));
  }
  if (!ending_.result() && job_.directory.claimed()) CheckBudgets();
  holder_watch_.Observe();
  if (job_.has_server_copies()) job_.members.ProbeServers();
  if (!ending_.result()) shutdown_.Advance();

  if (ending_.result()) {
    ending_.Linger(/*at_once=*/shutdown_.leaving());
  } else if (job_.directory.claimed()) {
    bookkeeper_.Publish();
  }
  journal_.Flush();
  return std::min(next_probe, job_.env.Now() + kTick);
}

void Coordinator::Describe(pb::Status& status) const {
  status_.Describe(shutdown_.leaving(), status);
  planner_->Describe(status);
  if (wanted_workers_) status.set_wanted_workers(*wanted_workers_);
}

void Coordinator::Measure(pb::Readings& readings) const {
  pb::Readings::Job& job = *readings.mutable_job() = job_.progress.readings();
  journal_.Measure(job);
  if (const pb::Manifest* newest = job_.directory.newest()) job.set_checkpoint_time(newest->time());
  if (checkpointer_.seconds()) job.set_checkpoint_seconds(*checkpointer_.seconds());
}

Step Coordinator::RequestCheckpoint() {
  checkpointer_.Request();
  return job_.progress.step();
}

Download* Coordinator::FindDownload(LinkId link, const pb::Extent& extent) {
  if (job_.Trained()) return finisher_.download(link);
  Gathering* gathering = checkpointer_.gathering();
  return gathering != nullptr ? gathering->download(link, extent.chunk()) : nullptr;
}

void Coordinator::OnReport(const Member& member) {
  const pb::Report& report = member.report;
  if (ending_.result() || job_.directory.under_review()) return;
  if (report.role() == pb::ROLE_PS && member.generation != job_.fence().generation) return;

  if (report.refusal().empty()) {
    journal_.NoteWarnings(report);
    arbiter_.OnReport(member);
    return ending_.FailAfter(Step{report.step()}, report.failure());
  }
  // An unfit worker must not end a job that others can do, or have begun.
  const auto may_fit = [](const Member& other) { return other.report.refusal().empty(); };
  if (job_.directory.newest() == nullptr && job_.members.FindWorker(may_fit) == nullptr) {
    return ending_.End("Failed", kExitBadInput, report.refusal());
  }
  journal_.NoteRefusal(report.refusal());
  // The last holders stay for a checkpoint, and the shutdown turns them away after that.
  if (std::ranges::count(holder_watch_.LeavingHolders(), &member) > 0) return;
  job_.members.Dismiss(member.link, kExitBadInput, report.refusal());
}

absl::Status Coordinator::Work() {
  const JobDirectory& directory = job_.directory;
  if (directory.claimed() && directory.under_review()) RETURN_IF_ERROR(reviewer_.AdvanceReview());
  if (ending_.result()) return absl::OkStatus();
  if (!directory.claimed()) RETURN_IF_ERROR(job_.state_retry.Try(&Bookkeeper::Claim, bookkeeper_));
  const bool under_review = directory.under_review();
  generations_.ServeOrigin();
  if (!directory.claimed() || (under_review && !reviewer_.replaying())) return absl::OkStatus();

  RETURN_IF_ERROR(bookkeeper_.CheckDirectory());
  RETURN_IF_ERROR(job_.ledger_retry.Try(&Bookkeeper::WriteLedger, bookkeeper_));
  if (!under_review) RETURN_IF_ERROR(job_.state_retry.Try(&Reviewer::RecordChanges, reviewer_));
  DiskRetry& checkpoints = job_.checkpoint_retry;
  if (checkpointer_.committing())
    RETURN_IF_ERROR(checkpoints.Try(&Checkpointer::Advance, checkpointer_));
  if (directory.newest() == nullptr) {
    if (checkpointer_.committing()) return absl::OkStatus();
    return checkpoints.Try(&Checkpointer::MakeFirst, checkpointer_);
  }

  if (!under_review) RETURN_IF_ERROR(job_.state_retry.Try(&Arbiter::Advance, arbiter_));
  if (ending_.result()) return absl::OkStatus();
  RETURN_IF_ERROR(RecoverAndRegroup());
  if (!ending_.failure()) RETURN_IF_ERROR(job_.state_retry.Try(&StageRecorder::Advance, stages_));
  if (under_review || arbiter_.deliberating()) return absl::OkStatus();

  // Steps are judged before a checkpoint is committed, so that a job that fails by them has no last
  // one. They are not judged while the ledger's last lines may be about to go.
  if (!holder_watch_.must_roll_back() && (holder_watch_.Intact() || job_.Trained())) {
    RETURN_IF_ERROR(journal_.JudgeSteps());
  }
  if (!checkpointer_.committing()) {
    RETURN_IF_ERROR(job_.Trained() ? checkpoints.Try(&Finisher::Advance, finisher_)
                                   : checkpoints.Try(&Checkpointer::MaybeMakeNext, checkpointer_));
  }
  return job_.state_retry.Try(&Bookkeeper::SaveRetired, bookkeeper_);
}

absl::Status Coordinator::RecoverAndRegroup() {
  const auto start = [&] {
    return shutdown_.leaving() ? absl::OkStatus() : generations_.MaybeStart();
  };
  RETURN_IF_ERROR(job_.state_retry.Try(start));
  generations_.MaybeOpen();
  RETURN_IF_ERROR(job_.state_retry.Try(&Regrouper::Advance, regrouper_, shutdown_.under_way()));
  // A change of the group may have shown that state is lost.
  if (holder_watch_.must_roll_back()) RETURN_IF_ERROR(job_.state_retry.Try(start));
  generations_.MaybeOpen();
  return absl::OkStatus();
}

void Coordinator::CheckBudgets() {
  const absl::Status fits = planner_->Review(job_.directory, job_.plan(), job_.members);
  if (!fits.ok()) return ending_.End("Failed", kExitBadInput, std::string(fits.message()));
  if (planner_->allowance().SerializeAsString() != job_.plan().allowance().SerializeAsString()) {
    *job_.Amend().mutable_allowance() = planner_->allowance();
  }
}

}  // namespace paceline
