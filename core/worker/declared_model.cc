#include "core/worker/declared_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "core/model/agenda.h"
#include "core/model/carried.h"
#include "core/model/declaration.h"
#include "core/model/mode.h"
#include "core/state/tables/lookup.h"
#include "core/state/tables/rows.h"

namespace paceline {
namespace {

// A step's outcomes may all travel in one message, of 32 MiB. The rest of that is for the carried
// state that is small enough to go along.
constexpr size_t kMaxOutcomeBytes = 27 << 20;
constexpr size_t kMaxGatheredBytes = 16 << 20;

// A sum has the hyperparameters only once, unless they are to be checked.
size_t BytesInASum(const pb::Outcome& outcome) {
  size_t bytes = outcome.ByteSizeLong() - outcome.data().size();
  if (outcome.has_fingerprint()) return bytes;
  for (const pb::Hyperparameters& group : outcome.groups()) bytes -= group.GetCachedSize();
  return bytes;
}

}  // namespace

absl::StatusOr<DeclaredModel> DeclaredModel::Make(const pb::Declaration& declaration,
                                                  const pb::JobSpec& spec) {
  RETURN_IF_ERROR(Validate(declaration));
  ASSIGN_OR_RETURN(pb::Declaration adapted, Adapt(declaration, spec));
  if (declaration.sources_size() > kMaxSources) {
    return absl::InvalidArgumentError(fmt::format("it has {} sources, but the limit is {}",
                                                  declaration.sources_size(), kMaxSources));
  }
  return DeclaredModel(std::move(adapted), spec.micro_batches());
}

DeclaredModel::DeclaredModel(pb::Declaration declaration, uint32_t micro_batches)
    : micro_batches_(std::max(micro_batches, 1U)),
      declaration_(std::move(declaration)),
      layout_(declaration_),
      sources_(std::exchange(*declaration_.mutable_sources(), {})),
      sources_are_recorded_(sources_.empty()) {}

absl::Status DeclaredModel::CheckAgainst(const pb::Plan& plan) {
  if (!sources_are_recorded_ && !plan.sources().empty()) {
    RETURN_IF_ERROR(CheckFixedSources(plan.sources(), sources_));
    sources_are_recorded_ = Changes(plan.sources(), sources_).empty();
  }
  if (!plan.has_declaration() || std::exchange(checked_, true)) return absl::OkStatus();

  const pb::Declaration& job = plan.declaration();
  pb::Declaration own = declaration_;
  // Under review, it is the coordinator that judges the length.
  if (plan.under_review() && IsStaged(own) == IsStaged(job)) {
    own.set_steps(job.steps());
    own.set_local_steps(job.local_steps());
  }
  const std::string difference = Difference(own, job);
  if (difference.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError("it differs from the job, in that " + difference);
}

absl::Status DeclaredModel::CheckGradient(const pb::Outcome& outcome, const Slice& rows) const {
  RETURN_IF_ERROR(Validate(outcome, declaration_));
  if (outcome.data().size() > kMaxCarriedBytes) {
    return absl::InvalidArgumentError(
        fmt::format("a micro-batch carries {} bytes, but the limit is {}", outcome.data().size(),
                    kMaxCarriedBytes));
  }
  if (outcome.gathered().size() > kMaxGatheredBytes / micro_batches_) {
    return absl::InvalidArgumentError(
        fmt::format("a micro-batch gives {} bytes to all trainers, but the limit is {}",
                    outcome.gathered().size(), kMaxGatheredBytes / micro_batches_));
  }
  if (const size_t bytes = BytesInASum(outcome); bytes > kMaxOutcomeBytes / micro_batches_) {
    return absl::InvalidArgumentError(fmt::format(
        "a micro-batch takes {} bytes to report its {} logged numbers, {} parameter groups and {} "
        "tensors without a gradient, but each of {} may take {}. Lower `microBatches`, or leave "
        "frozen parameters out of the optimizer",
        bytes, outcome.logged_size(), outcome.groups_size(), outcome.absent_size(), micro_batches_,
        kMaxOutcomeBytes / micro_batches_));
  }
  if (outcome.rows().empty() && rows.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<RowList> tables,
                   RowFormat(declaration_).Unpack({outcome.rows(), rows}));
  for (size_t i = 0; i < tables.size(); ++i) {
    RETURN_IF_ERROR(CheckIds(InfoOf(declaration_, layout_.tables()[i]), tables[i].ids));
  }
  return absl::OkStatus();
}

}  // namespace paceline
