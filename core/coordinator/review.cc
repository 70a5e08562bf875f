#include "core/coordinator/review.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "core/base/status_macros.h"
#include "core/model/agenda.h"
#include "core/model/sources.h"
#include "core/spec/job_spec.h"

namespace paceline {
namespace {

using Found = Finding::Kind;

absl::Status Objection(const std::string& text) { return absl::FailedPreconditionError(text); }

// Whether one word was replaced, or one option with its value was added or taken out.
bool DifferInOneArgument(const pb::Workers& before, const pb::Workers& after) {
  std::span was(before.command().data(), before.command_size());
  std::span now(after.command().data(), after.command_size());
  while (!was.empty() && !now.empty() && *was.front() == *now.front()) {
    was = was.subspan(1);
    now = now.subspan(1);
  }
  while (!was.empty() && !now.empty() && *was.back() == *now.back()) {
    was = was.first(was.size() - 1);
    now = now.first(now.size() - 1);
  }
  return was.size() + now.size() <= 2;
}

absl::StatusOr<Finding> Longer(const absl::StatusOr<Extension>& extension) {
  RETURN_IF_ERROR(extension.status());
  return Finding{Found::kLonger, *extension};
}

absl::StatusOr<Finding> ReviewOneLoop(const FinishedJob& job, const pb::ProgramReport& program,
                                      bool changed) {
  const uint64_t recorded = LocalLength(job.newest.declaration());
  const uint64_t length = LocalLength(program);
  if (length > recorded) return Longer(ExtendTo(length, job.state.job().spec(), job.newest));
  if (length == recorded && !changed) return Finding{Found::kSame};
  return Objection(fmt::format("it asks for {} steps, and the job has taken {}", length, recorded));
}

absl::StatusOr<Finding> ReviewStages(const FinishedJob& job, const pb::Report& worker,
                                     bool changed) {
  if (worker.finished()) return Objection("it asks for no more steps than the job has taken");
  if (!worker.program().has_position()) return Finding();
  const pb::Proposal& position = worker.program().position();
  const pb::Stage& stage = position.stage();
  const Stages& stages = job.state.stages();
  const auto is_loop = [](const pb::Stage& each) { return each.kind() == pb::Stage::KIND_LOOP; };

  if (std::cmp_greater_equal(position.index(), stages.size())) {
    if (!is_loop(stage)) return Finding{Found::kNeedsReplay};
    Extension further;
    further.set_step(stage.step());
    return Longer(further);
  }
  const auto recorded = stages.begin() + static_cast<int>(position.index());
  if (Describe(stage) == Describe(*recorded)) {
    return Finding{changed ? Found::kNeedsReplay : Found::kSame};
  }
  if (IsLonger(*recorded, stage) && std::none_of(recorded + 1, stages.end(), is_loop)) {
    return Longer(ExtendLoop(*recorded, position, job.state.job().spec()));
  }
  return Objection(fmt::format("after step {} it has {}, against {}", recorded->step(),
                               Describe(stage), Describe(*recorded)));
}

absl::StatusOr<Finding> ReviewProgram(const FinishedJob& job, const pb::Report& worker,
                                      bool changed) {
  if (!worker.refusal().empty()) return Objection(worker.refusal());
  if (!worker.failure().empty()) return Objection(worker.failure());
  if (!worker.program().fits()) return Finding();
  return IsStaged(job.newest.declaration()) ? ReviewStages(job, worker, changed)
                                            : ReviewOneLoop(job, worker.program(), changed);
}

}  // namespace

absl::StatusOr<Finding> Review(const FinishedJob& job, const pb::Report& worker) {
  const pb::JobSpec& spec = job.state.job().spec();
  std::vector<std::string> changes =
      Changes(job.state.history().sources(), worker.program().sources());
  // A built-in model's spec can differ only in a length that the directory has accepted.
  if (!spec.has_model())
    std::ranges::move(Differences(job.recorded_spec, spec), std::back_inserter(changes));

  absl::StatusOr<Finding> finding = ReviewProgram(job, worker, !changes.empty());
  // One edit or one argument is enough to ask for more steps, so any other asks for something else.
  if (finding.ok() && finding->kind == Found::kLonger &&
      (changes.size() > 1 || !DifferInOneArgument(job.recorded_spec.workers(), spec.workers()))) {
    finding = Objection("it asks for more steps, but more than one argument or file has changed");
  }
  if (finding.ok()) return finding;
  changes.emplace_back(finding.status().message());
  return Objection(fmt::format(
      "the job has already finished, and this run differs from it:\n  {}\nA finished job goes on "
      "only to take more steps. To train anew, use another directory (--out; on Kubernetes, "
      "another name), or delete this one",
      fmt::join(changes, "\n  ")));
}

}  // namespace paceline
