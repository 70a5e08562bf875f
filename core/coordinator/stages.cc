// The coordinator's part in a job whose program decides its steps: see core/model/agenda.h.
#include "core/coordinator/coordinator.h"
#include "core/status_macros.h"

namespace paceline {

absl::Status Coordinator::MaybeRecordStage() {
  if (!IsStaged(plan_.declaration()) || !plan_.open() || must_roll_back_ ||
      IsFinalStep(plan_, LastStep(plan_))) {
    return absl::OkStatus();
  }
  // Nobody knows which loop is the last, so there is always a chief.
  AppointChief([](const pb::Report& report) { return report.ready() || report.can_finish(); });

  const auto proposes = [&](const Member& worker, pb::Stage::Kind kind) {
    const pb::Proposal& proposal = worker.report.proposal();
    return worker.generation == fence().generation && worker.report.has_proposal() &&
           std::cmp_equal(proposal.index(), plan_.stages_size()) && proposal.stage().kind() == kind;
  };
  const auto is_at_once = [&](const Member& worker) {
    return proposes(worker, pb::Stage::KIND_ONCE);
  };
  const Member* proposer = members_.FindWorker([&](const Member& worker) {
    return proposes(worker, pb::Stage::KIND_LOOP) ||
           (is_at_once(worker) && worker.report.proposal().stage().has_result());
  });
  if (proposer != nullptr) return RecordStage(proposer->report.proposal().stage());

  if (members_.FindWorker(is_at_once) != nullptr) {
    const Member* runner = Appoint(plan_.runner(), is_at_once);
    if (runner != nullptr && !is_at_once(*runner)) runner = Appoint(0, is_at_once);
    if (runner != nullptr && runner->report.instance() != plan_.runner()) {
      Amend().set_runner(runner->report.instance());
    }
    return absl::OkStatus();
  }
  // Only if nobody wants to go on.
  proposer = members_.FindWorker(
      [&](const Member& worker) { return proposes(worker, pb::Stage::KIND_END); });
  return proposer == nullptr ? absl::OkStatus() : RecordStage(proposer->report.proposal().stage());
}

absl::Status Coordinator::RecordStage(const pb::Stage& stage) {
  pb::JobState state = directory_.state();
  *state.add_stages() = stage;
  RETURN_IF_ERROR(Validate(state.stages()));
  RETURN_IF_ERROR(directory_.Save(state));
  state_chore_.OnDone();
  *Amend().mutable_stages() = state.stages();
  plan_.clear_runner();
  return absl::OkStatus();
}

}  // namespace paceline
