#include "core/coordinator/stage_recorder.h"

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"

namespace paceline {
namespace {

// The place of the next stage to record, which is that of the last while that is open.
int NextIndex(const Stages& stages) {
  return !stages.empty() && stages.rbegin()->open() ? stages.size() - 1 : stages.size();
}

}  // namespace

absl::Status StageRecorder::Advance() {
  const Time end_by = std::exchange(end_by_, kNever);
  if (!IsStaged(job_.plan().declaration()) || HasEnded(job_.plan()) || !job_.plan().open() ||
      holder_watch_.must_roll_back()) {
    return absl::OkStatus();
  }
  if (!job_.directory.under_review()) AppointChief();

  const Member* proposer = job_.members.FindWorker([&](const Member& worker) {
    return Proposes(worker, pb::Stage::KIND_LOOP) ||
           (Proposes(worker, pb::Stage::KIND_ONCE) &&
            worker.report.proposal().stage().has_result());
  });
  if (proposer != nullptr) return Record(proposer->report.proposal().stage());
  if (AppointRunner()) return absl::OkStatus();

  proposer = job_.members.FindWorker(
      [&](const Member& worker) { return Proposes(worker, pb::Stage::KIND_END); });
  if (proposer == nullptr) return absl::OkStatus();
  // Only a trainer that goes on can show that the chief has left too soon.
  end_by_ = std::min(end_by, job_.env.Now() + job_.members.timeouts().trainer_exit);
  const auto may_object = [](const Member& worker) { return worker.report.ready(); };
  if (job_.env.Now() < end_by_ && job_.members.FindWorker(may_object) != nullptr)
    return absl::OkStatus();
  return Record(proposer->report.proposal().stage());
}

// Nobody knows which loop is the last, so there is always a chief. A replica outside the group
// follows no steps, so it would leave the chief's work undone.
void StageRecorder::AppointChief() {
  if (!job_.plan().declaration().replicated()) {
    job_.AppointChief(
        [](const pb::Report& report) { return report.ready() || report.can_finish(); });
  } else if (const pb::WorkerGroup& group = job_.plan().group();
             group.open() && group.members(0).instance() != job_.plan().chief()) {
    job_.Amend().set_chief(group.members(0).instance());
  }
}

bool StageRecorder::AppointRunner() {
  const auto is_at_call = [&](const Member& worker) {
    return Proposes(worker, pb::Stage::KIND_ONCE);
  };
  if (job_.members.FindWorker(is_at_call) == nullptr) return false;
  const Member* runner = job_.Appoint(job_.plan().runner(), is_at_call);
  if (runner != nullptr && !is_at_call(*runner)) runner = job_.Appoint(0, is_at_call);
  if (runner != nullptr && runner->report.instance() != job_.plan().runner()) {
    job_.Amend().set_runner(runner->report.instance());
  }
  return true;
}

bool StageRecorder::Proposes(const Member& worker, pb::Stage::Kind kind) const {
  const pb::Proposal& proposal = worker.report.proposal();
  // A worker that was cut off may have reached a step that the group after it has yet to take.
  const bool strayed = job_.has_group() && Reached(proposal.stage()) > job_.progress.step() &&
                       worker.report.group_status().last_group_with_state() !=
                           job_.directory.state().group().number();
  const auto has_ended = [](const Member& each) {
    return each.report.proposal().stage().kind() == pb::Stage::KIND_END;
  };
  if (proposal.stage().by_chief() && job_.members.FindWorker(has_ended) == nullptr) return false;
  return worker.generation == job_.fence().generation && worker.report.has_proposal() &&
         worker.report.refusal().empty() && !strayed &&
         std::cmp_equal(proposal.index(), NextIndex(job_.plan().stages())) &&
         (IsClosed(proposal.stage()) ==
          (NextIndex(job_.plan().stages()) < job_.plan().stages_size())) &&
         proposal.stage().kind() == kind;
}

absl::Status StageRecorder::Record(const pb::Stage& stage) {
  pb::JobState state = job_.directory.state();
  if (IsClosed(stage)) state.mutable_stages()->RemoveLast();
  *state.add_stages() = stage;
  RETURN_IF_ERROR(Validate(state.stages()));
  RETURN_IF_ERROR(job_.Save(state));
  pb::Plan& plan = job_.Amend();
  *plan.mutable_stages() = state.stages();
  plan.clear_runner();
  return absl::OkStatus();
}

}  // namespace paceline
