// The coordinator's part in a job whose program decides its steps: see core/model/agenda.h.
#include <algorithm>
#include <utility>

#include "core/coordinator/coordinator.h"
#include "core/status_macros.h"

namespace paceline {
namespace {

// How long a chief's exit waits for the other trainers to exit too, or to go on.
constexpr Duration kObjectionPeriod = std::chrono::seconds(5);

}  // namespace

absl::Status Coordinator::MaybeRecordStage() {
  const Time end_by = std::exchange(end_by_, kNever);
  if (!IsStaged(plan_.declaration()) || HasEnded(plan_) || !plan_.open() || must_roll_back_) {
    return absl::OkStatus();
  }
  // Nobody knows which loop is the last, so there is always a chief.
  AppointChief([](const pb::Report& report) { return report.ready() || report.can_finish(); });

  const Member* proposer = members_.FindWorker([&](const Member& worker) {
    return Proposes(worker, pb::Stage::KIND_LOOP) ||
           (Proposes(worker, pb::Stage::KIND_ONCE) &&
            worker.report.proposal().stage().has_result());
  });
  if (proposer != nullptr) return RecordStage(proposer->report.proposal().stage());
  if (AppointRunner()) return absl::OkStatus();

  proposer = members_.FindWorker(
      [&](const Member& worker) { return Proposes(worker, pb::Stage::KIND_END); });
  if (proposer == nullptr) return absl::OkStatus();
  // Only a trainer that goes on can show that the chief has left too soon.
  end_by_ = std::min(end_by, env_.Now() + kObjectionPeriod);
  const auto may_object = [](const Member& worker) { return worker.report.ready(); };
  if (env_.Now() < end_by_ && members_.FindWorker(may_object) != nullptr) return absl::OkStatus();
  return RecordStage(proposer->report.proposal().stage());
}

bool Coordinator::AppointRunner() {
  const auto is_at_call = [&](const Member& worker) {
    return Proposes(worker, pb::Stage::KIND_ONCE);
  };
  if (members_.FindWorker(is_at_call) == nullptr) return false;
  const Member* runner = Appoint(plan_.runner(), is_at_call);
  if (runner != nullptr && !is_at_call(*runner)) runner = Appoint(0, is_at_call);
  if (runner != nullptr && runner->report.instance() != plan_.runner()) {
    Amend().set_runner(runner->report.instance());
  }
  return true;
}

bool Coordinator::Proposes(const Member& worker, pb::Stage::Kind kind) const {
  const pb::Proposal& proposal = worker.report.proposal();
  return worker.generation == fence().generation && worker.report.has_proposal() &&
         std::cmp_equal(proposal.index(), plan_.stages_size()) && proposal.stage().kind() == kind;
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
