#include "operator/reconcile/reconciler.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/runtime/timeouts.h"
#include "core/spec/json.h"
#include "operator/reconcile/conditions.h"
#include "operator/reconcile/pod_actions.h"
#include "operator/reconcile/record.h"
#include "operator/reconcile/staffing.h"

namespace paceline::kube {
namespace {

using Kind = Action::Kind;

// Between two writes of the status that bring only figures and messages.
constexpr absl::Duration kWriteInterval = absl::Seconds(2);
constexpr const char* kDeadlineExceeded = "DeadlineExceeded";

// One look at one job.
class Pass {
 public:
  Pass(const Situation& situation, Decision& decision)
      : situation_(situation),
        job_(*situation.job),
        blueprint_(situation.blueprint),
        now_(situation.now),
        status_(job_.status),
        decision_(decision),
        actions_(situation, decision) {
    for (const auto& pod : situation.pods) {
      if (pod->job_uid == job_.uid) pods_.push_back(EndedIfFrozen(pod));
    }
  }

  void Decide() {
    const bool claim_is_settled = KeepClaim();
    // The next pass has a blueprint for the new attempt.
    if (MaybeResume()) return MaybeWriteStatus();
    if (!job_.finished() && !status_.has_failed_generation()) {
      status_.set_observed_generation(job_.generation);
      if (const std::optional<Ending> ending = Observe()) End(*ending);
    }
    const bool halted = status_.has_completion_time() || status_.has_failed_generation();
    status_.set_workers(halted ? 0 : CountRunning(pb::ROLE_WORKER));
    if (halted) {
      CleanUp();
      if (claim_is_settled) MaybeExpire();
    } else if (job_.suspended) {
      Suspend();
    } else {
      Run();
    }
    MaybeWriteStatus();
  }

 private:
  // A kubelet that ends a pod's only container for a failed probe waits out the pod's whole grace
  // period, which is meant for a checkpoint. So the operator ends frozen pods itself. A member is
  // also unready while it loads its state, so that takes the coordinator's word too.
  std::shared_ptr<const Pod> EndedIfFrozen(const std::shared_ptr<const Pod>& pod) {
    if (blueprint_ == nullptr || !pod->running || !pod->faltering) return pod;
    const std::optional<pb::Status>& heard = situation_.coordinator.status;
    const bool named = heard && std::ranges::count(heard->frozen(), pod->place.Name()) > 0;
    const absl::Duration patience = absl::FromChrono(Timeouts(blueprint_->spec()).frozen);
    if ((pod->place != Place() && !named) || !actions_.HasCome(*pod->unready_since + patience)) {
      return pod;
    }
    auto ended = std::make_shared<Pod>(*pod);
    ended->frozen = true;
    ended->running = false;
    ended->exit = {.how = "was frozen or stuck", .time = now_, .lifetime = now_ - pod->created};
    return ended;
  }

  // True if the claim will stay or go as the job says.
  bool KeepClaim() {
    if (const auto& borrowed = situation_.borrowed_claim;
        borrowed && !borrowed->shared && !situation_.pods.empty()) {
      decision_.actions.push_back(
          {.kind = Kind::kShareClaim, .name = borrowed->name, .uid = borrowed->uid});
      return false;
    }
    const auto& claim = situation_.claim;
    if (!claim || claim->owned != job_.retains_claim) return true;
    decision_.actions.push_back({.kind = claim->owned ? Kind::kDisownClaim : Kind::kOwnClaim,
                                 .name = claim->name,
                                 .uid = claim->uid});
    return false;
  }

  bool MaybeResume() {
    const bool asked = !job_.resume.empty() && job_.resume != status_.resumed();
    if (asked) status_.set_resumed(job_.resume);
    const bool resumes = status_.has_failed_generation()
                             ? asked || status_.failed_generation() != job_.generation
                             : asked && status_.state() == kFailed;
    if (!resumes) return false;
    status_.set_attempt(status_.attempt() + 1);
    status_.set_admitted(false);
    status_.clear_completion_time();
    status_.clear_failed_generation();
    status_.clear_start_time();
    status_.clear_failures();
    SetState(kStarting, {{kWaiting, "the job is resumed"}}, now_, status_, events_);
    return true;
  }

  // Records what has happened, and says whether that ends the job.
  std::optional<Ending> Observe() {
    if (!situation_.problem.ok() && !job_.started()) {
      return Ending{.cause = {"InvalidSpec", std::string(situation_.problem.message())}};
    }
    std::optional<Ending> ending = ObserveCoordinator();
    if (blueprint_ == nullptr) return ending;
    RecordBlueprint();
    if (!ending) ending = ObserveFailures();
    ForgetOldFailures(pods_, now_, status_);
    if (ending || job_.suspended) return ending;

    if (!status_.has_start_time()) status_.set_start_time(Timestamp(now_, 3));
    ending = ObserveDeadline();
    return ending ? ending : ObserveRefusals();
  }

  void RecordBlueprint() {
    blueprint_->Describe(status_);
    // So that kubectl shows a zero, and not a blank.
    status_.set_step(status_.step());
    status_.set_restarts(status_.restarts());
    if (!status_.has_admitted()) status_.set_admitted(status_.has_steps() && !pods_.empty());
    if (const std::optional<JobKeys>& keys = situation_.new_keys) {
      status_.set_secret_name(keys->secret_name);
      status_.set_authority(keys->authority);
    }

    const std::optional<pb::Status>& heard = situation_.coordinator.status;
    // Kueue admits a replacement only if it is just like the pod before.
    if (heard && blueprint_->gang().queue.empty()) RecordMemoryNeeds(*heard, status_);
    const bool gets_on = heard && heard->state() == kRunning && job_.status.state() == kRunning &&
                         status_.furthest_step() > job_.status.furthest_step();
    const auto is_current = [&](const auto& pod) { return blueprint_->IsCurrent(*pod); };
    if (status_.has_steps() && (gets_on || !status_.has_proven_revision()) &&
        std::ranges::all_of(pods_, is_current)) {
      status_.set_proven_revision(blueprint_->revision());
    }
  }

  std::optional<Ending> ObserveCoordinator() {
    Pods coordinators = pods_;
    const auto& departed = situation_.departed;
    if (departed && departed->job_uid == job_.uid) coordinators.push_back(departed);
    for (const auto& pod : coordinators) {
      if (pod->place != Place() || pod->attempt != status_.attempt()) continue;
      if (pod->lost) status_.set_lost_node(pod->node);
      if (!pod->exit) continue;
      last_chance_ = last_chance_ || pod->gone_by || pod == departed;
      if (auto ending = RecordReport(*pod, status_)) return ending;
    }
    if (const auto& heard = situation_.coordinator.status) {
      RecordProgress(*heard, status_);
      RecordQuarantines(*heard, status_);
    }
    return std::nullopt;
  }

  std::optional<Ending> ObserveFailures() {
    const int32_t limit = blueprint_->spec().backoff_limit();
    for (const auto& pod : pods_) {
      if (!pod->exit || !blueprint_->IsCurrent(*pod) || IsDismissed(*pod, actions_) ||
          HasFailureOnRecord(pod->place)) {
        continue;
      }
      if (auto ending = RecordFailure(*pod, limit, now_, status_, events_)) return ending;
    }
    return std::nullopt;
  }

  std::optional<Ending> ObserveDeadline() {
    if (!blueprint_->spec().has_active_deadline_seconds()) return std::nullopt;
    const int64_t seconds = blueprint_->spec().active_deadline_seconds();
    const absl::Time start = ParseTime(status_.start_time()).value_or(now_);
    if (!actions_.HasCome(start + absl::Seconds(seconds))) return std::nullopt;
    return Ending{.cause = {kDeadlineExceeded,
                            fmt::format("the job was active for longer than {} seconds", seconds)}};
  }

  [[nodiscard]] std::optional<Ending> ObserveRefusals() const {
    if (job_.started()) return std::nullopt;
    for (const auto& [lot, refusal] : situation_.refusals) {
      if (!absl::IsInvalidArgument(refusal.status)) continue;
      return Ending{.cause = {"InvalidSpec", std::string(refusal.status.message())}};
    }
    return std::nullopt;
  }

  // A job that has trained is worth more than a bad edit, which can be taken back.
  void End(const Ending& ending) {
    const bool after_edit = blueprint_ != nullptr && status_.has_proven_revision() &&
                            status_.proven_revision() != blueprint_->revision();
    if (after_edit && !ending.succeeded && ending.cause.reason != kDeadlineExceeded) {
      status_.set_failed_generation(job_.generation);
      return SetState(
          kRestarting,
          {{"EditFailed", "the job could not go on after its last edit, and waits for another: " +
                              ending.cause.message}},
          now_, status_, events_);
    }
    status_.set_completion_time(Timestamp(now_, 3));
    SetState(ending.succeeded ? kSucceeded : kFailed, {ending.cause}, now_, status_, events_);
  }

  void Run() {
    std::vector<Trouble> troubles;
    if (!situation_.problem.ok()) {
      troubles.push_back({"InvalidSpec", "the last edit has not been applied: " +
                                             std::string(situation_.problem.message())});
    }
    bool dismissed = false;
    if (blueprint_ != nullptr) {
      // The processes read the spec once, so a new one takes a checkpoint and a fresh start.
      if (std::ranges::any_of(pods_, [&](const auto& pod) {
            return pod->spec_hash != blueprint_->spec_hash() && actions_.MayStillRun(*pod);
          })) {
        status_.set_admitted(false);
        actions_.Drain(pods_, pods_);
        return SetState(status_.has_steps() ? kRestarting : kStarting,
                        {{kWaiting, "the spec has changed"}}, now_, status_, events_);
      }
      Staffing staffing(situation_, pods_, status_, decision_);
      staffing.Run();
      std::ranges::copy(staffing.troubles(), std::back_inserter(troubles));
      dismissed = staffing.dismissed();
      SharePins(troubles);
    }

    if (situation_.coordinator.silent) {
      troubles.push_back({kWaiting, "the coordinator does not answer"});
    } else if (const std::optional<pb::Status>& heard = situation_.coordinator.status) {
      for (const std::string& warning : heard->warnings()) troubles.push_back({"Warning", warning});
      if (!heard->waiting().empty()) troubles.push_back({kWaiting, heard->waiting()});
    }
    SetState(dismissed ? kRunning : StateOfRun(), std::move(troubles), now_, status_, events_);
  }

  // The first versions that any worker got become the job's. No worker starts without them.
  void SharePins(std::vector<Trouble>& troubles) {
    if (const auto& pins = situation_.pins; pins && !blueprint_->IsPinned(status_)) {
      if (pins->ok()) {
        status_.set_pins(**pins);
        status_.set_pinned_image(blueprint_->ImageOf(pb::ROLE_WORKER));
      } else {
        troubles.push_back({"PinsUnreadable", "cannot read the versions of the requirements: " +
                                                  std::string(pins->status().message())});
        actions_.HasCome(now_ + kWriteInterval);
      }
    }
    if (!blueprint_->IsPinned(status_)) return;
    for (const auto& pod : pods_) {
      if (!pod->lacks_pins || pod->exit || !blueprint_->IsCurrent(*pod)) continue;
      actions_.Add(Kind::kPinPod, *pod);
      decision_.actions.back().pins = status_.pins();
    }
  }

  // It takes the coordinator's word to become Running, and the loss of a pod to cease to be.
  [[nodiscard]] const char* StateOfRun() const {
    const std::optional<pb::Status>& heard = situation_.coordinator.status;
    const bool was_running = status_.state() == kRunning;
    const bool training = heard && heard->state() != "Starting" && heard->state() != "Recovering";
    const uint32_t servers = blueprint_ != nullptr ? blueprint_->Replicas(pb::ROLE_PS) : 0;
    const bool staffed = CountRunning(pb::ROLE_COORDINATOR) > 0 && status_.workers() > 0 &&
                         std::cmp_greater_equal(CountRunning(pb::ROLE_PS), servers);
    if (staffed && (training || was_running)) return kRunning;
    const auto has_failed = [&](const auto& pod) {
      return pod->exit && !pod->gone_by && pod->attempt == status_.attempt();
    };
    const bool again = was_running || status_.state() == kRestarting;
    return again || std::ranges::any_of(pods_, has_failed) ? kRestarting : kStarting;
  }

  void Suspend() {
    status_.clear_start_time();
    status_.set_admitted(false);
    actions_.Drain(pods_, pods_);
    SetState(pods_.empty() ? kSuspended : kSuspending, {}, now_, status_, events_);
  }

  void CleanUp() {
    if (job_.clean_all_pods && status_.has_completion_time()) return actions_.Drain(pods_, pods_);
    const auto ends_group = [](const auto& pod) { return pod->ends_kueue_group && !pod->gone_by; };
    const auto stays = std::ranges::find_if(pods_, [](const auto& pod) {
      return pod->in_kueue_group && !pod->gone_by && (pod->running || pod->exit);
    });
    if (stays != pods_.end() && std::ranges::none_of(pods_, ends_group)) {
      actions_.Add(Kind::kEndGroup, **stays);
    }

    // Those that the coordinator has dismissed end by themselves, and better.
    const auto coordinator = std::ranges::find_if(
        pods_, [](const auto& pod) { return pod->place == Place() && pod->exit && !pod->gone_by; });
    Pods unwanted = pods_;
    if (coordinator != pods_.end() &&
        !actions_.HasCome((*coordinator)->exit->time + kFarewell / 2)) {
      std::erase_if(unwanted, [](const auto& pod) { return pod->running || pod->exit; });
    }
    actions_.Stop(unwanted, pods_);
  }

  void MaybeExpire() {
    if (!job_.time_to_live || !job_.finished()) return;
    const absl::Time end = ParseTime(status_.completion_time()).value_or(now_);
    if (!actions_.HasCome(end + *job_.time_to_live)) return;
    decision_.actions.push_back({.kind = Kind::kDeleteJob, .name = job_.key.name, .uid = job_.uid});
  }

  void MaybeWriteStatus() {
    if (ToJson(status_) == ToJson(job_.status)) return;
    const absl::Time last = ParseTime(status_.update_time()).value_or(absl::InfinitePast());
    const bool urgent = last_chance_ || IsUrgent(job_.status, status_);
    if (!urgent && last <= now_ && !actions_.HasCome(last + kWriteInterval)) return;
    status_.set_update_time(Timestamp(now_, 3));
    decision_.status = status_;
    decision_.events = std::move(events_);
  }

  // The status remembers one pod for each place, so the next must wait until that one is deleted.
  [[nodiscard]] bool HasFailureOnRecord(Place place) const {
    return std::ranges::any_of(pods_, [&](const auto& pod) {
      return pod->place == place && !pod->gone_by && ReplacementTime(*pod, status_).has_value();
    });
  }

  [[nodiscard]] int32_t CountRunning(pb::Role role) const {
    return static_cast<int32_t>(std::ranges::count_if(pods_, [&](const auto& pod) {
      return pod->place.role == role && pod->running && !pod->gone_by;
    }));
  }

  const Situation& situation_;
  const Job& job_;
  const Blueprint* blueprint_;
  const absl::Time now_;
  Pods pods_;  // This job's own.

  pb::TrainingJobStatus status_;
  std::vector<Event> events_;
  bool last_chance_ = false;  // To record what a pod has said.
  Decision& decision_;
  PodActions actions_;
};

}  // namespace

Decision Reconcile(const Situation& situation) {
  Decision decision;
  // The rest of a deleted job is the garbage collector's.
  if (situation.job != nullptr && !situation.job->deleting) Pass(situation, decision).Decide();
  PodActions actions(situation, decision);
  for (const auto& pod : situation.pods) actions.Tidy(*pod);
  return decision;
}

}  // namespace paceline::kube
