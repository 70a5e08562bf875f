#include "operator/reconcile/reconciler.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "core/spec/json.h"
#include "core/types.h"
#include "operator/reconcile/conditions.h"
#include "operator/reconcile/record.h"

namespace paceline::kube {
namespace {

using Kind = Action::Kind;

// Between two writes of the status that bring only figures and messages.
constexpr absl::Duration kWriteInterval = absl::Seconds(2);
// The coordinator dismisses the others a moment before it exits, and they may take a moment to go.
constexpr absl::Duration kFarewell = absl::Seconds(10);

// One look at one job.
class Pass {
 public:
  explicit Pass(const Situation& situation)
      : situation_(situation), job_(*situation.job), now_(situation.now), status_(job_.status) {
    for (const auto& pod : situation.pods) {
      if (pod->job_uid == job_.uid) pods_.push_back(pod);
    }
  }

  Decision Decide() && {
    if (!job_.finished()) {
      status_.set_observed_generation(job_.generation);
      if (const std::optional<Ending> ending = Observe()) {
        status_.set_completion_time(Timestamp(now_, 3));
        SetState(ending->succeeded ? kSucceeded : kFailed, {ending->cause}, now_, status_, events_);
      }
    }
    const bool over = status_.has_completion_time();
    status_.set_workers(over ? 0 : CountRunning(pb::ROLE_WORKER));
    if (over) {
      CleanUp();
    } else if (blueprint().spec().suspend()) {
      Suspend();
    } else {
      Run();
    }
    const bool last_chance = ReleaseCoordinators(over);  // To record what their pods say.
    MaybeWriteStatus(last_chance || IsUrgent(job_.status, status_));
    return std::move(decision_);
  }

 private:
  [[nodiscard]] const Blueprint& blueprint() const { return **situation_.blueprint; }

  // Records what has happened, and says whether that ends the job.
  std::optional<Ending> Observe() {
    if (!situation_.blueprint->ok()) {
      return Ending{
          .cause = {"InvalidSpec", std::string(situation_.blueprint->status().message())}};
    }
    status_.set_selector(blueprint().WorkerSelector());
    status_.set_claim_name(blueprint().ClaimName());
    if (const std::string size = blueprint().ClaimSize(); !size.empty()) {
      status_.set_claim_size(size);
    }
    // So that kubectl shows a zero, and not a blank.
    status_.set_step(status_.step());
    status_.set_restarts(status_.restarts());

    std::optional<Ending> ending = ObserveCoordinator();
    if (status_.has_steps()) status_.set_image(blueprint().image());
    if (!ending) ending = ObserveFailures();
    ForgetOldFailures(pods_, now_, status_);
    if (ending || blueprint().spec().suspend()) return ending;

    if (!status_.has_start_time()) status_.set_start_time(Timestamp(now_, 3));
    ending = ObserveDeadline();
    return ending ? ending : ObserveRefusals();
  }

  std::optional<Ending> ObserveCoordinator() {
    for (const auto& pod : pods_) {
      if (!pod->exit || pod->place != Place()) continue;
      if (auto ending = RecordReport(*pod, status_)) return ending;
    }
    if (const auto& heard = situation_.coordinator.status) RecordProgress(*heard, status_);
    return std::nullopt;
  }

  std::optional<Ending> ObserveFailures() {
    const int32_t limit = blueprint().spec().backoff_limit();
    for (const auto& pod : pods_) {
      if (!pod->exit || pod->gone_by || IsDismissed(*pod) || HasFailureOnRecord(pod->place))
        continue;
      if (auto ending = RecordFailure(*pod, limit, now_, status_, events_)) return ending;
    }
    return std::nullopt;
  }

  std::optional<Ending> ObserveDeadline() {
    if (!blueprint().spec().has_active_deadline_seconds()) return std::nullopt;
    const int64_t seconds = blueprint().spec().active_deadline_seconds();
    const absl::Time start = ParseTime(status_.start_time()).value_or(now_);
    if (!HasCome(start + absl::Seconds(seconds))) return std::nullopt;
    return Ending{.cause = {"DeadlineExceeded",
                            fmt::format("the job was active for longer than {} seconds", seconds)}};
  }

  [[nodiscard]] std::optional<Ending> ObserveRefusals() const {
    // A job that has trained is worth more than a bad edit, which can be taken back.
    if (status_.has_steps()) return std::nullopt;
    for (const auto& [role, refusal] : situation_.refusals) {
      if (!absl::IsInvalidArgument(refusal.status)) continue;
      return Ending{.cause = {"InvalidSpec", std::string(refusal.status.message())}};
    }
    return std::nullopt;
  }

  void Run() {
    // The processes read the spec once, so a new one takes a checkpoint and a fresh start.
    if (std::ranges::any_of(pods_, [&](const auto& pod) {
          return pod->spec_hash != blueprint().spec_hash() && MayStillRun(*pod);
        })) {
      Drain(pods_);
      return SetState(status_.has_steps() ? kRestarting : kStarting,
                      {{kWaiting, "the spec has changed"}}, now_, status_, events_);
    }
    if (!situation_.set_up && MayCreate(pb::ROLE_COORDINATOR)) {
      decision_.actions.push_back({.kind = Kind::kSetUp});
    }
    std::map<Place, Pods> places;
    for (const auto& pod : pods_) {
      const bool wanted = pod->place.index < blueprint().Replicas(pod->place.role);
      wanted ? places[pod->place].push_back(pod) : Delete(*pod);
    }
    for (const pb::Role role : {pb::ROLE_COORDINATOR, pb::ROLE_PS, pb::ROLE_WORKER}) {
      for (uint32_t i = 0; i < blueprint().Replicas(role); ++i) Staff({role, i}, places[{role, i}]);
    }
    DescribeRun();
  }

  // Sees to it that one pod, of the present template, runs in the place.
  void Staff(Place place, const Pods& pods) {
    bool filled = false;
    bool vacant = true;
    std::string predecessors;
    for (const auto& pod : pods) {
      predecessors += pod->uid;
      if (!filled && !pod->exit && IsCurrent(*pod)) {
        filled = true;
        DescribeStart(*pod);
      } else if (!Retire(*pod)) {
        vacant = false;
      }
    }
    if (filled || !vacant) return;
    if (!situation_.refusals.contains(place.role))
      Report({kWaiting, place.Name() + " is starting"});
    if (MayCreate(place.role) && (situation_.set_up || MayCreate(pb::ROLE_COORDINATOR))) {
      decision_.actions.push_back(
          {Kind::kCreatePod, place, blueprint().PodName(place, predecessors)});
    }
  }

  // Deletes a pod that does not fill its place, when that is due. True if a successor may start.
  bool Retire(const Pod& pod) {
    if (pod.exit && IsCurrent(pod)) {
      if (IsDismissed(pod)) {
        dismissed_ = true;
        return false;
      }
      if (!HasCome(ReplacementTime(pod, status_).value_or(absl::InfiniteFuture()))) {
        Report({"BackOff", DescribeExit(pod)});
        return false;
      }
    }
    Delete(pod);
    // Whoever is the last to hold a part of the job takes a checkpoint before it leaves, and a
    // successor would cut that short.
    const bool holds = pod.place.role != pb::ROLE_WORKER || blueprint().WorkersMayHoldState();
    if (!holds || !MayStillRun(pod)) return true;
    Report({kWaiting, pod.place.Name() + " is leaving"});
    return false;
  }

  void DescribeStart(const Pod& pod) {
    const std::string name = pod.place.Name();
    if (const std::optional<Trouble>& trouble = pod.trouble) {
      Report({trouble->reason,
              fmt::format("{} cannot start: {}: {}", name, trouble->reason, trouble->message)});
    } else if (!pod.running) {
      Report({kWaiting, name + " is starting"});
    }
  }

  void DescribeRun() {
    const std::optional<pb::Status>& heard = situation_.coordinator.status;
    if (situation_.coordinator.silent) Report({kWaiting, "the coordinator does not answer"});
    if (heard) {
      for (const std::string& warning : heard->warnings()) Report({"Warning", warning});
      if (!heard->waiting().empty()) Report({kWaiting, heard->waiting()});
    }
    SetState(StateOfRun(), troubles_, now_, status_, events_);
  }

  [[nodiscard]] const char* StateOfRun() const {
    const std::optional<pb::Status>& heard = situation_.coordinator.status;
    // An operator that has just started has yet to hear, and believes the last one.
    const bool was_running = status_.state() == kRunning;
    const bool training = heard ? heard->state() != "Starting" && heard->state() != "Recovering"
                                : was_running && !situation_.coordinator.silent;
    const bool staffed =
        CountRunning(pb::ROLE_COORDINATOR) > 0 && status_.workers() > 0 &&
        std::cmp_greater_equal(CountRunning(pb::ROLE_PS), blueprint().Replicas(pb::ROLE_PS));
    if ((training && staffed) || dismissed_) return kRunning;
    const bool again =
        was_running || status_.state() == kRestarting ||
        std::ranges::any_of(pods_, [](const auto& pod) { return pod->exit && !pod->gone_by; });
    return again ? kRestarting : kStarting;
  }

  void Suspend() {
    status_.clear_start_time();
    Drain(pods_);
    SetState(pods_.empty() ? kSuspended : kSuspending, {}, now_, status_, events_);
  }

  void CleanUp() {
    const absl::Time end = ParseTime(status_.completion_time()).value_or(now_);
    const bool dismissed = std::ranges::any_of(
        pods_, [](const auto& pod) { return pod->place == Place() && pod->exit && !pod->gone_by; });
    Pods unwanted;
    for (const auto& pod : pods_) {
      if (pod->settled && !job_.clean_all_pods) continue;
      // One that is ending by itself would take its log along.
      const bool ending = pod->exit || (pod->running && dismissed);
      if (job_.clean_all_pods || !ending || HasCome(end + kFarewell / 2)) unwanted.push_back(pod);
    }
    Drain(unwanted);
    if (job_.time_to_live && job_.finished() && HasCome(end + *job_.time_to_live)) {
      decision_.actions.push_back(
          {.kind = Kind::kDeleteJob, .name = job_.key.name, .uid = job_.uid});
    }
  }

  // The coordinator goes first, since its last checkpoint needs the others.
  void Drain(const Pods& pods) {
    const bool coordinator_first = HasRunningCoordinator();
    for (const auto& pod : pods) {
      if (!coordinator_first || pod->place == Place()) Delete(*pod);
    }
  }

  // Lets go of those that have no more to say. True if there are any.
  bool ReleaseCoordinators(bool over) {
    bool any = false;
    for (const auto& pod : pods_) {
      if (!pod->held || (!over && MayStillRun(*pod))) continue;
      Add(Kind::kReleasePod, *pod);
      any = true;
    }
    return any;
  }

  void MaybeWriteStatus(bool urgent) {
    if (ToJson(status_) == ToJson(job_.status)) return;
    const absl::Time last = ParseTime(status_.update_time()).value_or(absl::InfinitePast());
    if (!urgent && last <= now_ && !HasCome(last + kWriteInterval)) return;
    status_.set_update_time(Timestamp(now_, 3));
    decision_.status = status_;
    decision_.events = std::move(events_);
  }

  // If not, the job is looked at again then.
  bool HasCome(absl::Time time) {
    if (time > now_) decision_.wake_at = std::min(decision_.wake_at, time);
    return time <= now_;
  }

  [[nodiscard]] bool IsCurrent(const Pod& pod) const {
    return !pod.gone_by && pod.spec_hash == blueprint().spec_hash() &&
           pod.template_hash == blueprint().TemplateHash(pod.place.role);
  }

  // Past its grace period, it is dead or on a node that is. Should it wake, it is fenced.
  bool MayStillRun(const Pod& pod) { return !pod.exit && (!pod.gone_by || !HasCome(*pod.gone_by)); }

  bool HasRunningCoordinator() {
    return std::ranges::any_of(pods_, [&](const auto& pod) {
      return pod->place == Place() && pod->running && MayStillRun(*pod);
    });
  }

  // The status remembers one pod for each place, so the next must wait until that one is deleted.
  [[nodiscard]] bool HasFailureOnRecord(Place place) const {
    return std::ranges::any_of(pods_, [&](const auto& pod) {
      return pod->place == place && !pod->gone_by && ReplacementTime(*pod, status_).has_value();
    });
  }

  // It was told that the job is over, and the coordinator is about to say how.
  bool IsDismissed(const Pod& pod) {
    return pod.place != Place() && pod.exit->status == kExitSucceeded && !pod.exit->disrupted &&
           !HasCome(pod.exit->time + kFarewell);
  }

  bool MayCreate(pb::Role role) {
    const auto refusal = situation_.refusals.find(role);
    if (refusal == situation_.refusals.end()) return true;
    if (refused_.insert(role).second) {
      Report({"CreationRefused", std::string(refusal->second.status.message())});
    }
    return HasCome(refusal->second.retry_at);
  }

  [[nodiscard]] int32_t CountRunning(pb::Role role) const {
    return static_cast<int32_t>(std::ranges::count_if(pods_, [&](const auto& pod) {
      return pod->place.role == role && pod->running && !pod->gone_by;
    }));
  }

  // Mere waits come last.
  void Report(Trouble trouble) {
    const auto place = trouble.reason == kWaiting
                           ? troubles_.end()
                           : std::ranges::find(troubles_, kWaiting, &Trouble::reason);
    troubles_.insert(place, std::move(trouble));
  }

  void Add(Kind kind, const Pod& pod) {
    decision_.actions.push_back({kind, pod.place, pod.name, pod.uid});
  }
  void Delete(const Pod& pod) {
    if (!pod.gone_by) Add(Kind::kDeletePod, pod);
  }

  const Situation& situation_;
  const Job& job_;
  const absl::Time now_;
  Pods pods_;  // This job's own.

  pb::TrainingJobStatus status_;
  std::vector<Event> events_;
  std::vector<Trouble> troubles_;
  std::set<pb::Role> refused_;
  bool dismissed_ = false;
  Decision decision_;
};

}  // namespace

Decision Reconcile(const Situation& situation) {
  const Job* job = situation.job != nullptr && !situation.job->deleting ? situation.job : nullptr;
  Decision decision = job != nullptr ? Pass(situation).Decide() : Decision();
  // The rest of a deleted job is the garbage collector's.
  for (const auto& pod : situation.pods) {
    if (pod->held && (job == nullptr || pod->job_uid != job->uid)) {
      decision.actions.push_back({Kind::kReleasePod, pod->place, pod->name, pod->uid});
    }
  }
  return decision;
}

}  // namespace paceline::kube
