#include "core/checkpoint/job_directory.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "core/base/status_macros.h"
#include "core/checkpoint/final_weights.h"
#include "core/checkpoint/foreign_files.h"
#include "core/checkpoint/ledger_reader.h"
#include "core/model/checks.h"
#include "core/model/placement.h"
#include "core/spec/job_spec.h"

namespace paceline {
namespace {

absl::Status NoWholeCheckpoint(const std::vector<std::string>& damage) {
  return absl::DataLossError(
      fmt::format("no checkpoint is whole. Restore one, or start again in another directory:\n{}",
                  fmt::join(damage, "\n")));
}

absl::Status CheckOwner(const pb::Manifest& manifest, const pb::JobIdentity& job,
                        const CheckpointStore& store, Step step) {
  const std::string path = store.PathOf(step);
  if (manifest.job().id() != job.id()) {
    return absl::FailedPreconditionError(fmt::format(
        "{} belongs to another job ({}, id {:016x}) than this directory ({}, id {:016x}). Move it "
        "away; initFrom starts a new job from its weights",
        path, manifest.job().name(), manifest.job().id(), job.name(), job.id()));
  }
  if (manifest.step() != step) {
    return absl::DataLossError(
        fmt::format("{} is damaged: it holds step {}", path, manifest.step()));
  }
  return absl::OkStatus();
}

absl::StatusOr<JobDirectory::Origin> FindWhole(const CheckpointStore& store,
                                               const pb::JobIdentity& job,
                                               std::optional<Step> trusted, Checking checking) {
  ASSIGN_OR_RETURN(std::vector<Step> steps, store.Steps());
  std::vector<Step> untrusted;
  // A job that has only lately been given checks may have none that old.
  while (trusted && steps.size() > 1 && steps.front() > *trusted) {
    untrusted.push_back(steps.front());
    steps.erase(steps.begin());
  }
  std::vector<std::pair<Step, std::string>> damaged;
  std::vector<std::string> damage;
  for (const Step step : steps) {
    if (!damaged.empty()) checking = Checking::kAtOnce;
    absl::StatusOr<Checkpoint> checkpoint =
        store.Open(step, step == 0 ? Checking::kAtOnce : checking);
    const absl::Status usable = checkpoint.ok()
                                    ? CheckOwner(checkpoint->manifest(), job, store, step)
                                    : checkpoint.status();
    if (absl::IsDataLoss(usable)) {
      damaged.emplace_back(step, damage.emplace_back(usable.message()));
      continue;
    }
    RETURN_IF_ERROR(usable);
    JobDirectory::Origin origin{*std::move(checkpoint), std::move(damaged)};
    origin.untrusted = std::move(untrusted);
    if (step == 0) {
      ASSIGN_OR_RETURN(origin.nonfinite, FindNonFinite(origin.checkpoint.weights()));
    }
    return origin;
  }
  return NoWholeCheckpoint(damage);
}

std::optional<Step> TrustedStep(const pb::Findings& findings) {
  return findings.has_trusted_step() ? std::optional(Step{findings.trusted_step()}) : std::nullopt;
}

// Whether files decide what the job computes, beside its spec.
bool ReadsFiles(const pb::JobState& state) {
  if (state.has_history()) return !state.history().sources().empty();
  return !state.job().spec().model().has_synthetic();
}

void CopyLength(const pb::JobSpec& from, pb::JobSpec& to) {
  from.has_steps() ? to.set_steps(from.steps()) : to.clear_steps();
  from.has_epochs() ? to.set_epochs(from.epochs()) : to.clear_epochs();
}

void CopyCommand(const pb::JobSpec& from, pb::JobSpec& to) {
  *to.mutable_workers()->mutable_command() = from.workers().command();
}

// The steps at the ledger's start that were skipped, or nothing if any other line follows them.
std::optional<uint64_t> CountIfAllSkipped(FileSystem& files, const std::string& path) {
  const auto file = files.Open(path, FileSystem::Mode::kRead);
  if (!file.ok()) return absl::IsNotFound(file.status()) ? std::optional(0) : std::nullopt;
  LineReader lines(**file);
  for (uint64_t count = 0;; ++count) {
    const absl::StatusOr<std::optional<std::string_view>> line = lines.Next();
    if (!line.ok()) return std::nullopt;
    if (!*line) return count;
    if (!ParseStepRecord(**line).value_or(pb::StepRecord()).skipped()) return std::nullopt;
  }
}

}  // namespace

JobDirectory::JobDirectory(FileSystem& files, std::string root)
    : files_(&files), root_(std::move(root)), checkpoints_(files, CheckpointsPath(root_)) {}

absl::StatusOr<JobDirectory> JobDirectory::Open(FileSystem& files, std::string root,
                                                const pb::TrainingJob& job, uint64_t fresh_id) {
  RETURN_IF_ERROR(CheckNoForeignFiles(files, root));
  JobDirectory directory(files, std::move(root));
  RETURN_IF_ERROR(directory.ReadState());
  RETURN_IF_ERROR(directory.FindNewest());
  directory.SettleStrategy();
  const pb::Result result = ReadResult(files, directory.root_).value_or(pb::Result());
  const bool succeeded = directory.newest_ && result.state() == "Succeeded";
  const pb::JobState& state = directory.state_;
  const bool finished = succeeded || (directory.newest_ && HasEnded(state) &&
                                      state.stages().rbegin()->step() == directory.newest_->step());

  const bool expendable = directory.HasNothingToLose(result);
  const absl::Status adopted = directory.Adopt(job, finished);
  // Without files to read, a fresh start would only repeat the first checkpoint.
  const bool may_differ =
      !adopted.ok() || (directory.newest_ && (ReadsFiles(state) || job.spec().has_init_from()));
  if (!directory.newest_) {
    RETURN_IF_ERROR(CheckNamesAreFree(files, directory.root_, {kModelName}));
  }
  if (expendable && may_differ) {
    // A worker that miscomputes is no better for a new coordinator.
    const bool was_running = adopted.ok() && result.state().empty();
    const auto quarantines = directory.findings().quarantines();
    directory.StartAfresh(job, fresh_id);
    if (was_running && !quarantines.empty()) {
      *directory.AmendHistory().mutable_findings()->mutable_quarantines() = quarantines;
    }
    return directory;
  }
  RETURN_IF_ERROR(adopted);
  if (succeeded && !directory.extended_ && directory.HasModelOf(result))
    directory.success_ = result;
  const bool other_command = !job.spec().has_model() && !directory.spec_changes_.empty();
  if (finished && (ReadsFiles(state) || other_command)) directory.BeginReview(fresh_id);
  return directory;
}

absl::Status JobDirectory::ReadState() {
  absl::Status read = ReadSealed(kJobStateFormat, *files_, JobStatePath(root_), state_);
  if (absl::IsDataLoss(read)) {
    return absl::DataLossError(fmt::format(
        "{}. End the job's processes and delete this file; the job resumes from its checkpoints",
        std::string(read.message())));
  }
  return absl::IsNotFound(read) ? absl::OkStatus() : read;
}

absl::Status JobDirectory::FindNewest() {
  ASSIGN_OR_RETURN(const std::vector<Step> steps, checkpoints_.Steps());
  std::vector<std::string> damage;
  for (const Step step : steps) {
    absl::StatusOr<pb::Manifest> manifest = checkpoints_.ReadManifest(step);
    if (manifest.ok() && !state_.has_job()) {
      *state_.mutable_job() = manifest->job();
      state_.set_generation(manifest->generation());
      if (manifest->has_history()) *state_.mutable_history() = manifest->history();
    }
    const absl::Status usable =
        manifest.ok() ? CheckOwner(*manifest, state_.job(), checkpoints_, step) : manifest.status();
    if (absl::IsDataLoss(usable)) {
      damage.emplace_back(usable.message());
      continue;
    }
    RETURN_IF_ERROR(usable);
    if (!newest_) newest_ = *std::move(manifest);
  }
  if (newest_) ApplyExtensions(state_.history(), *newest_);
  if (newest_ && newest_->history().findings().trusted_step() > findings().trusted_step()) {
    SetTrustedStep(Step{newest_->history().findings().trusted_step()});
  }
  return newest_ || steps.empty() ? absl::OkStatus() : NoWholeCheckpoint(damage);
}

bool JobDirectory::HasNothingToLose(const pb::Result& result) {
  if (!newest_) return true;
  const std::optional<uint64_t> skipped = CountIfAllSkipped(*files_, LedgerPath(root_));
  // Until the job has failed, its processes may be alive and past the skipped steps.
  return skipped && *skipped >= newest_->step() && (*skipped == 0 || result.state() == "Failed");
}

void JobDirectory::StartAfresh(const pb::TrainingJob& job, uint64_t fresh_id) {
  *this = JobDirectory(*files_, root_);
  state_.mutable_job()->set_id(fresh_id);
  state_.mutable_job()->set_name(job.metadata().name());
  *state_.mutable_job()->mutable_spec() = Resolve(job.spec());
  state_.mutable_history();
}

absl::Status JobDirectory::Adopt(const pb::TrainingJob& job, bool finished) {
  const auto refuse = [&](const absl::Status& why) {
    return absl::FailedPreconditionError(
        fmt::format("{} holds a different job. Use another {}, or undo the change:\n{}", root_,
                    job.spec().storage().has_url() ? "storage.url and --out" : "directory (--out)",
                    std::string(why.message())));
  };
  if (!state_.has_job() || state_.job().name() != job.metadata().name()) {
    return refuse(absl::FailedPreconditionError(fmt::format(
        "metadata.name is {} there, and {} here", state_.job().name(), job.metadata().name())));
  }
  const pb::JobSpec& asked = job.spec();
  const uint64_t length = newest_ && asked.has_model() && spec().has_model()
                              ? TotalSteps(asked, newest_->declaration().data_size())
                              : 0;
  const bool longer = newest_ && length > LocalLength(newest_->declaration());

  // A greater length is judged below, and a finished job's command by its review.
  pb::JobSpec rest = asked;
  if (longer) CopyLength(spec(), rest);
  if (finished && !asked.has_model()) CopyCommand(spec(), rest);
  absl::StatusOr<pb::JobSpec> resumed = Resume(spec(), rest);
  if (!resumed.ok()) return refuse(resumed.status());
  recorded_spec_ = *resumed;
  CopyLength(asked, *resumed);
  CopyCommand(asked, *resumed);
  spec_changes_ = Differences(recorded_spec_, *resumed);
  *state_.mutable_job()->mutable_spec() = *std::move(resumed);
  if (!longer) return absl::OkStatus();

  const absl::StatusOr<Extension> extension = ExtendTo(length, spec(), *newest_);
  if (!extension.ok()) {
    return refuse(absl::FailedPreconditionError(fmt::format(
        "{}; {}", fmt::join(spec_changes_, "\n"), std::string(extension.status().message()))));
  }
  Extend(*extension);
  return absl::OkStatus();
}

void JobDirectory::Extend(const Extension& extension) {
  if (!newest_) return;
  *AmendHistory().add_extensions() = extension;
  ApplyExtensions(state_.history(), *newest_);
  *state_.mutable_stages() = newest_->stages();
  success_.reset();
  extended_ = true;
}

void JobDirectory::BeginReview(uint64_t fence) {
  if (state_.stages().empty() && newest_) *state_.mutable_stages() = newest_->stages();
  finished_stages_ = state_.stages();
  if (HasEnded(state_)) state_.mutable_stages()->RemoveLast();
  state_.set_fence(fence);
  state_.clear_servers();
  state_.clear_group();
}

void JobDirectory::Reopen(const std::optional<Extension>& extension) {
  *state_.mutable_stages() = std::exchange(finished_stages_, std::nullopt).value_or(Stages());
  state_.clear_servers();
  state_.clear_group();
  claimed_ = false;
  if (extension) Extend(*extension);
}

void JobDirectory::SettleStrategy() {
  if (!newest_) return;
  pb::JobSpec& spec = *state_.mutable_job()->mutable_spec();
  spec.set_strategy(Decide(spec.strategy(), newest_->declaration()));
}

bool JobDirectory::HasModelOf(const pb::Result& result) {
  const auto model = files_->Open(ModelPath(root_), FileSystem::Mode::kRead);
  // The last coordinator may have died before it had synced the result's name.
  return model.ok() && DigestOf(**model).value_or("") == result.weights_digest() &&
         files_->SyncDirectory(root_).ok();
}

absl::Status JobDirectory::ClearTheWay() {
  RETURN_IF_ERROR(files_->MakeDirectory(CheckpointsPath(root_)));
  if (!newest_) RETURN_IF_ERROR(checkpoints_.Prune(0));
  // The last coordinator may have died between naming a checkpoint and syncing the name.
  RETURN_IF_ERROR(files_->SyncDirectory(CheckpointsPath(root_)));
  if (extended_) RETURN_IF_ERROR(files_->Remove(ModelPath(root_)));
  return files_->Remove(ResultPath(root_));
}

absl::Status JobDirectory::Claim() {
  if (!under_review()) RETURN_IF_ERROR(ClearTheWay());
  ASSIGN_OR_RETURN(auto file, files_->Open(LedgerPath(root_), FileSystem::Mode::kAppend));
  auto ledger = std::make_unique<Ledger>(std::move(file));
  // The lines past the checkpoint stay, in case the servers have lived on.
  const Step floor{newest_ ? newest_->step() : 0};
  const Step last{newest_ ? std::numeric_limits<uint64_t>::max() : 0};
  RETURN_IF_ERROR(ledger->Cut(floor, last).status());
  RETURN_IF_ERROR(ledger->ReadCounts());

  pb::JobState next = state_;
  next.set_incarnation(next.incarnation() + 1);
  RETURN_IF_ERROR(Save(next));
  ledger_ = std::move(ledger);
  claimed_ = true;
  return absl::OkStatus();
}

absl::Status JobDirectory::Save(const pb::JobState& state) {
  if (!under_review()) {
    RETURN_IF_ERROR(ReplaceFile(*files_, JobStatePath(root_), Seal(kJobStateFormat, state)));
  }
  state_ = state;
  history_is_saved_ = true;
  return absl::OkStatus();
}

absl::Status JobDirectory::CheckInPlace() {
  RETURN_IF_ERROR(files_->CheckInPlace());
  const absl::Status ledger = files_->Open(LedgerPath(root_), FileSystem::Mode::kRead).status();
  if (!absl::IsNotFound(ledger)) return absl::OkStatus();
  return absl::AbortedError(LedgerPath(root_) + " was removed while the job ran");
}

pb::History& JobDirectory::AmendHistory() {
  history_is_saved_ = false;
  return *state_.mutable_history();
}

absl::Status JobDirectory::SaveHistory() {
  return history_is_saved_ ? absl::OkStatus() : Save(state_);
}

void JobDirectory::SetTrustedStep(std::optional<Step> step) {
  if (step) return state_.mutable_history()->mutable_findings()->set_trusted_step(*step);
  if (findings().has_trusted_step())
    state_.mutable_history()->mutable_findings()->clear_trusted_step();
}

DiskWork<JobDirectory::Origin> JobDirectory::FindOrigin() const {
  return [files = files_, root = root_, store = checkpoints_,
          trusted = findings().must_go_back() ? TrustedStep(findings()) : std::nullopt,
          checking = suspects_damage_ || under_review() ? Checking::kAtOnce : Checking::kAsRead,
          job = state_.job()]() -> absl::StatusOr<Origin> {
    // A commit that failed at its very end has left a name that may not last.
    RETURN_IF_ERROR(files->SyncDirectory(CheckpointsPath(root)));
    return FindWhole(store, job, trusted, checking);
  };
}

absl::StatusOr<Checkpoint> JobDirectory::RollBack(Origin origin) {
  const Step step{origin.checkpoint.manifest().step()};
  if (under_review() && (!origin.damaged.empty() || step < ledger_->written())) {
    return absl::DataLossError(fmt::format(
        "the job has finished, and cannot go on without a whole checkpoint of its last step, {}. "
        "initFrom starts a new job from its model",
        uint64_t{ledger_->written()}));
  }
  if (step == 0) {
    AmendHistory().mutable_nonfinite_at_start()->Assign(origin.nonfinite.begin(),
                                                        origin.nonfinite.end());
  }
  newest_ = origin.checkpoint.manifest();
  ApplyExtensions(state_.history(), *newest_);
  for (const Step later : origin.untrusted) RETURN_IF_ERROR(checkpoints_.Remove(later));
  if (!origin.untrusted.empty()) RETURN_IF_ERROR(files_->SyncDirectory(CheckpointsPath(root_)));
  for (const auto& [later, damage] : origin.damaged) {
    RETURN_IF_ERROR(checkpoints_.SetAside(later));
    losses_.push_back(fmt::format("{}; going back to step {}", damage, uint64_t{step}));
  }
  ASSIGN_OR_RETURN(const Step kept, ledger_->Cut(step, step));
  if (kept < step) {
    losses_.push_back(
        fmt::format("{} lacks steps {} to {}", LedgerPath(root_), kept + 1, uint64_t{step}));
  }
  suspects_damage_ = false;
  return std::move(origin.checkpoint);
}

DiskWork<std::shared_ptr<CheckpointWriter>> JobDirectory::BeginCheckpoint() const {
  return [store = checkpoints_]() -> absl::StatusOr<std::shared_ptr<CheckpointWriter>> {
    return CheckpointWriter::Begin(store);
  };
}

DiskWork<pb::Manifest> JobDirectory::PrepareCommit(std::shared_ptr<CheckpointWriter> writer,
                                                   pb::Manifest manifest) const {
  *manifest.mutable_job() = state_.job();
  manifest.mutable_job()->mutable_spec()->set_strategy(
      Decide(spec().strategy(), manifest.declaration()));
  manifest.set_generation(state_.generation());
  *manifest.mutable_history() = state_.history();
  for (const pb::Stage& stage : state_.stages()) {
    // A job that goes back to this checkpoint needs its chief to leave the final weights again.
    if (stage.step() > manifest.step() || stage.final_weights() != 0) break;
    *manifest.add_stages() = Reached(stage) > manifest.step() ? Reopened(stage) : stage;
  }
  return [sync_ledger = ledger_->SyncWork(), writer = std::move(writer),
          manifest = std::move(manifest), store = checkpoints_,
          keep = spec().checkpoint().keep()]() mutable -> absl::StatusOr<pb::Manifest> {
    RETURN_IF_ERROR(sync_ledger());
    RETURN_IF_ERROR(writer->Commit(manifest));
    // What cannot be deleted now goes with the next checkpoint.
    store.Prune(keep, manifest.has_initial_checksum(), TrustedStep(manifest.history().findings()))
        .IgnoreError();
    return manifest;
  };
}

void JobDirectory::OnCommitted(pb::Manifest manifest) {
  newest_ = std::move(manifest);
  SettleStrategy();
}

DiskWork<std::string> JobDirectory::WriteModel() const {
  return [files = files_, root = root_, step = Step{newest_ ? newest_->step() : 0},
          final_weights = FinalWeightsOf(state_), store = checkpoints_,
          keep = spec().checkpoint().keep(),
          needs_initial = newest_ && newest_->has_initial_checksum(),
          excused = state_.history().nonfinite_at_start()]() -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenModel(*files, root, step, final_weights));
    ASSIGN_OR_RETURN(const std::vector<std::string> nonfinite, FindNonFinite(checkpoint.weights()));
    for (const std::string& name : nonfinite) {
      if (std::ranges::count(excused, name) > 0) continue;
      return absl::AbortedError(fmt::format(
          "after step {}, the weights of {} are not finite: an update has overflowed. Lower the "
          "learning rate or clip the gradient, and train anew in another directory (--out)",
          checkpoint.manifest().step(), name));
    }
    store.Prune(keep, needs_initial).IgnoreError();
    return WriteSafetensors(checkpoint.weights(), *files, ModelPath(root));
  };
}

absl::Status JobDirectory::WriteResult(pb::Result& result) {
  result.set_skipped_steps(ledger_->bad_steps().skipped());
  result.set_rollbacks(state_.history().rollbacks());
  result.set_checked_micro_batches(ledger_->checked_micro_batches());
  result.set_mismatches(findings().mismatches());
  *result.mutable_quarantines() = findings().quarantines();
  if (!findings().inexact().empty()) result.set_not_repeatable_because(findings().inexact());
  if (result.has_not_repeatable_because() || (HasChecks(spec()) && result.state() == "Succeeded")) {
    result.set_repeatable(!result.has_not_repeatable_because());
  }
  RETURN_IF_ERROR(SaveHistory());
  return paceline::WriteResult(*files_, root_, result);
}

}  // namespace paceline
