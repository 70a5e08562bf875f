#include "core/coordinator/finisher.h"

#include <optional>
#include <utility>

#include "core/base/status_macros.h"
#include "core/telemetry/events.h"

namespace paceline {

absl::Status Finisher::Advance() {
  if (holder_watch_.must_roll_back() || ending_.failure()) return absl::OkStatus();
  if (std::exchange(generation_, job_.fence().generation) != job_.fence().generation) {
    exporting_.Take();  // It has ended, since tasks run in order and a rollback has one of its own.
    digest_.clear();
    has_stored_final_weights_ = false;
  }
  if (digest_.empty()) {
    ASSIGN_OR_RETURN(const bool stored, StoreFinalWeights());
    if (!stored) return absl::OkStatus();
    std::optional exported = exporting_.Await(kMayBlock, job_.directory.WriteModel());
    if (!exported) return absl::OkStatus();
    absl::StatusOr<std::string>& digest = *exported;
    if (absl::IsDataLoss(digest.status())) {
      job_.directory.SuspectDamage();
      holder_watch_.RequireRollback();
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(digest.status());
    digest_ = *std::move(digest);
    job_.checkpoint_retry.OnDone();
  }
  const Member* finished = job_.members.FindWorker([&](const Member& worker) {
    return worker.report.has_results() && worker.generation == job_.fence().generation;
  });
  const bool staged = IsStaged(job_.plan().declaration());  // Then its end is the chief's exit.
  if (finished == nullptr && !staged) {
    job_.AppointChief([](const pb::Report& report) { return report.can_finish(); });
    return absl::OkStatus();
  }

  pb::Result result;
  result.set_state("Succeeded");
  result.set_step(job_.checkpoint_step());
  result.set_weights_digest(digest_);
  *result.mutable_metrics() =
      staged ? job_.plan().stages().rbegin()->metrics() : finished->report.results().logged();
  RETURN_IF_ERROR(job_.directory.CheckInPlace());
  RETURN_IF_ERROR(job_.directory.WriteResult(result));
  job_.checkpoint_retry.OnDone();
  journal_.AnnounceBadSteps(kNever);
  job_.env.Log(Severity::kInfo, "the job has succeeded");
  journal_.NoteResults(result.metrics());
  journal_.Note(MakeEvent(pb::Event::KIND_ENDED, "the job has succeeded", "", result.state()));
  ending_.Succeed(std::move(result));
  return absl::OkStatus();
}

// If no worker has them, an earlier coordinator may have stored them. Otherwise the export finds
// them missing, and the rollback has the chief run its end again.
absl::StatusOr<bool> Finisher::StoreFinalWeights() {
  if (FinalWeightsOf(job_.plan()) == 0 || has_stored_final_weights_ || exporting_.busy())
    return true;
  const Member* holder = job_.members.FindWorker([&](const Member& worker) {
    return worker.generation == job_.fence().generation &&
           (worker.report.has_final_weights() ||
            worker.report.proposal().stage().final_weights() == FinalWeightsOf(job_.plan()));
  });
  if (final_weights_ && (holder == nullptr || holder->link != final_weights_->worker())) {
    final_weights_.reset();
  }
  if (holder == nullptr) return true;
  if (!final_weights_) {
    pb::Manifest manifest = *job_.directory.newest();
    *manifest.mutable_stages() = job_.plan().stages();
    final_weights_.emplace(job_.env, job_.fence(), job_.directory.files(), job_.directory.root(),
                           std::move(manifest), holder->link);
  }
  absl::StatusOr<bool> stored = final_weights_->Advance();
  has_stored_final_weights_ = stored.value_or(false);
  if (stored.value_or(true)) final_weights_.reset();
  return stored;
}

}  // namespace paceline
