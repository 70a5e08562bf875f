#include "core/coordinator/reviewer.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "core/coordinator/review.h"
#include "core/model/sources.h"

namespace paceline {

absl::Status Reviewer::AdvanceReview() {
  const FinishedJob job{job_.directory.state(), job_.directory.recorded_spec(),
                        *job_.directory.newest()};
  absl::StatusOr<Finding> best = Finding();
  job_.members.ForEachConnected([&](const Member& member) {
    if (!best.ok() || member.report.role() != pb::ROLE_WORKER) return;
    absl::StatusOr<Finding> finding = Review(job, member.report);
    if (!finding.ok() || finding->kind > best->kind) best = std::move(finding);
  });
  RETURN_IF_ERROR(best.status());
  if (best->kind < Finding::Kind::kSame) {
    replaying_ = replaying_ || best->kind == Finding::Kind::kNeedsReplay;
  } else if (const auto& success = job_.directory.success(); success && !best->extension) {
    ending_.Succeed(*success);
  } else {
    job_.directory.Reopen(best->extension);
    holder_watch_.RequireRollback();
  }
  return absl::OkStatus();
}

absl::Status Reviewer::RecordChanges() {
  job_.members.ForEachConnected([&](const Member& member) {
    if (!source_watch_.IsNew(member.report)) return;
    const Sources& sources = member.report.program().sources();
    const std::vector<std::string> changes = Changes(job_.plan().sources(), sources);
    if (changes.empty() && !job_.plan().sources().empty()) return;
    // The ledger may have steps of the new program already, and a worker may have no weights yet.
    const Step step = std::min(job_.progress.step(), Step{member.report.step()});
    journal_.Revise(std::max(step, job_.checkpoint_step()), changes);
    *job_.Amend().mutable_sources() = *job_.directory.AmendHistory().mutable_sources() = sources;
  });
  return job_.directory.SaveHistory();
}

}  // namespace paceline
