#include "operator/reconcile/staffing.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>

#include "core/base/types.h"
#include "operator/reconcile/conditions.h"
#include "operator/reconcile/record.h"

namespace paceline::kube {
namespace {

// How long a gang keeps its nodes while a member has none, which is long enough for an autoscaler
// to notice. It then does without for twice as long. Each job adds up to half as much again, or two
// would give way at the same moment, time after time.
constexpr absl::Duration kPatienceAtStart = absl::Seconds(15);
// A job that runs has the steps since its last checkpoint to lose.
constexpr absl::Duration kPatienceOnceAdmitted = absl::Minutes(2);
// A quota goes on counting a pod for a moment after it is gone.
constexpr absl::Duration kPatienceWithQuota = absl::Seconds(5);
// A pod that takes longer to be ready no longer holds up a drain.
constexpr absl::Duration kLongestStart = absl::Minutes(5);

}  // namespace

bool IsDismissed(const Pod& pod, PodActions& actions) {
  return pod.place != Place() && pod.exit->status == kExitSucceeded && !pod.exit->disrupted &&
         !actions.HasCome(pod.exit->time + kFarewell);
}

Staffing::Staffing(const Situation& situation, const Pods& pods, pb::TrainingJobStatus& status,
                   Decision& decision)
    : situation_(situation),
      blueprint_(*situation.blueprint),
      pods_(pods),
      status_(status),
      decision_(decision),
      actions_(situation, decision) {}

void Staffing::Run() {
  std::map<Place, Pods> places;
  for (const auto& pod : pods_) {
    const bool wanted = pod->place.index < blueprint_.Replicas(pod->place.role);
    wanted ? places[pod->place].push_back(pod) : actions_.Delete(*pod);
  }
  for (const pb::Role role : {pb::ROLE_COORDINATOR, pb::ROLE_PS, pb::ROLE_WORKER}) {
    for (uint32_t i = 0; i < blueprint_.Replicas(role); ++i) {
      seats_[{role, i}] = Survey({role, i}, places[{role, i}]);
    }
  }
  status_.set_admitted(status_.admitted() ? !MustGiveUpAdmission() : IsPlaced(true));

  if (!MayCreate(Lot::kSetUp)) return;
  if (situation_.job->awaits_upload && !situation_.job->started()) {
    troubles_.push_back({kWaiting,
                         "the job waits for its upload. If that was cut off, delete the job and "
                         "submit it again"});
  } else if (blueprint_.has_keys()) {
    status_.admitted() ? Replenish() : Assemble();
  }
  const Pod* coordinator = seats_.at(Place()).pod;
  if (coordinator != nullptr && coordinator->gated &&
      (status_.admitted() || IsPlaced(/*with_coordinator=*/false))) {
    actions_.Add(Action::Kind::kOpenGate, *coordinator);
  }
  decision_.set_up = {
      .makes_keys = !blueprint_.has_keys() && !status_.has_secret_name(),
      // An empty one in place of one that was deleted would start the job afresh, and say nothing.
      .makes_claim = !situation_.claim && !blueprint_.ClaimSize().empty() && !status_.has_steps(),
      .manifests = blueprint_.Manifests(std::max(CountAvailable() - 1, 0))};
}

Staffing::Seat Staffing::Survey(Place place, const Pods& pods) {
  Seat seat;
  for (const auto& pod : pods) {
    seat.predecessors += pod->uid;
    if (seat.pod == nullptr && !pod->exit && blueprint_.IsCurrent(*pod) &&
        !blueprint_.IsMisplaced(*pod)) {
      seat.pod = pod.get();
      DescribeStart(*pod);
      continue;
    }
    seat.vacant = Retire(*pod) && seat.vacant;
    seat.leaving = seat.leaving || actions_.MayStillRun(*pod);
  }
  if (place == Place() && seat.pod != nullptr && seat.pod->running) status_.clear_lost_node();
  return seat;
}

bool Staffing::Retire(const Pod& pod) {
  if (pod.exit && blueprint_.IsCurrent(pod)) {
    if (IsDismissed(pod, actions_)) {
      dismissed_ = true;
      return false;
    }
    if (!actions_.HasCome(ReplacementTime(pod, status_).value_or(absl::InfiniteFuture()))) {
      troubles_.push_back({"BackOff", DescribeExit(pod)});
      return false;
    }
  }
  actions_.Delete(pod);
  // Whoever is the last to hold a part of the job takes a checkpoint before it leaves, and a
  // successor would cut that short. Kueue deletes a successor that would make its group too large.
  const bool holds = pod.place.role != pb::ROLE_WORKER || blueprint_.WorkersMayHoldState();
  if (!pod.in_kueue_group && (!holds || !actions_.MayStillRun(pod))) return true;
  troubles_.push_back({kWaiting, pod.place.Name() + " is leaving"});
  return false;
}

void Staffing::DescribeStart(const Pod& pod) {
  const std::string name = pod.place.Name();
  if (pod.running) return;
  if (const std::optional<Trouble>& trouble = pod.trouble) {
    troubles_.push_back({trouble->reason, fmt::format("{} cannot start: {}: {}", name,
                                                      trouble->reason, trouble->message)});
  } else if (pod.queued && pod.in_kueue_group && pod.place == Place()) {
    troubles_.push_back(
        {"Queued", fmt::format("the job waits for Kueue to admit the Workload {} from the "
                               "queue {}",
                               blueprint_.gang().workload_name, blueprint_.gang().queue)});
  } else if (pod.installs_requirements) {
    troubles_.push_back({kWaiting, name + " is installing the requirements"});
  } else if (!pod.gated && !(pod.queued && !status_.admitted())) {
    troubles_.push_back({kWaiting, name + (pod.queued ? " waits in its queue" : " is starting")});
  }
  if (pod.place == Place() && status_.has_lost_node()) {
    troubles_.push_back(
        {"NodeLost",
         fmt::format("the job's volume may still be attached to the lost node {0}. If that is "
                     "switched off, an administrator can free it with `kubectl taint node {0} "
                     "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute`. A volume on "
                     "the node's own disk needs the node back",
                     status_.lost_node())});
  }
}

bool Staffing::IsInGang(Place place) const { return blueprint_.gang().Has(place); }

// A job that runs can do without any one worker.
Lot Staffing::LotOf(Place place) const {
  return status_.admitted() && place.role == pb::ROLE_WORKER ? Lot::kWorkers : Lot::kGang;
}

bool Staffing::IsPlaced(bool with_coordinator) const {
  return std::ranges::all_of(seats_, [&](const auto& entry) {
    const auto& [place, seat] = entry;
    if (!IsInGang(place) || (place == Place() && !with_coordinator)) return true;
    return seat.pod != nullptr && !seat.pod->node.empty() && !seat.pod->preempted;
  });
}

std::optional<absl::Time> Staffing::BlockedSince(Place place) const {
  if (const Pod* pod = seats_.at(place).pod) {
    return pod->queued ? pod->created : pod->unschedulable_since;
  }
  const auto refusal = situation_.refusals.find(LotOf(place));
  if (refusal == situation_.refusals.end()) return std::nullopt;
  return refusal->second.since;
}

bool Staffing::MustGiveUpAdmission() {
  const auto is_preempted = [](const auto& pod) { return pod->in_kueue_group && pod->preempted; };
  if (std::ranges::any_of(pods_, is_preempted)) return true;
  bool has_a_worker = false;
  for (const Place place : std::views::keys(seats_)) {
    const std::optional<absl::Time> since = BlockedSince(place);
    const bool stuck = since && actions_.HasCome(*since + kPatienceOnceAdmitted);
    if (stuck && place.role != pb::ROLE_WORKER) return true;
    has_a_worker = has_a_worker || (!stuck && place.role == pb::ROLE_WORKER);
  }
  return !has_a_worker;
}

void Staffing::Assemble() {
  if (IsResting()) return actions_.Drain(pods_, pods_);
  const bool refused = !MayCreate(Lot::kGang);
  Pods surplus;
  for (const auto& pod : pods_) {
    const auto seat = seats_.find(pod->place);
    const bool fills = seat != seats_.end() && seat->second.pod == pod.get();
    if (fills && (refused || !IsInGang(pod->place))) surplus.push_back(pod);
  }
  actions_.Drain(surplus, pods_);
  if (refused) return;

  decision_.all_or_none = true;
  for (const Place place : std::views::keys(seats_)) {
    if (IsInGang(place)) Create(place);
  }
}

// A gang that finds no nodes gives up all its pods for a while. Any that it left pending would take
// the room that the others had freed.
bool Staffing::IsResting() {
  const auto jitter = static_cast<double>(std::hash<std::string>()(situation_.job->uid) % 500);
  const absl::Duration patience = kPatienceAtStart * (1 + jitter / 1000);
  // A queue or a gang scheduler has its own rules for that, and needs all the pods to apply them.
  if (blueprint_.gang().is_delegated()) return false;
  for (const auto& [place, seat] : seats_) {
    const Pod* pod = seat.pod;
    if (status_.has_retry_time() || !IsInGang(place) || pod == nullptr || !pod->trouble ||
        !pod->unschedulable_since || !actions_.HasCome(*pod->unschedulable_since + patience)) {
      continue;
    }
    status_.set_retry_time(Timestamp(situation_.now + 2 * patience));
    status_.set_shortage(fmt::format("{} cannot start: {}", place.Name(), pod->trouble->message));
  }
  const std::optional<absl::Time> retry_time = ParseTime(status_.retry_time());
  if (!retry_time || actions_.HasCome(*retry_time)) {
    status_.clear_retry_time();
    status_.clear_shortage();
    return false;
  }
  troubles_ = {{"Unschedulable", "the job waits for room, and holds none: " + status_.shortage()}};
  return true;
}

void Staffing::Replenish() {
  const auto refusal = situation_.refusals.find(Lot::kGang);
  const bool is_short = refusal != situation_.refusals.end();
  if (is_short) MakeRoomForGang(refusal->second);
  const bool gang_may = MayCreate(Lot::kGang);
  const bool workers_may = MayCreate(Lot::kWorkers);
  for (const Place place : std::views::keys(seats_)) {
    const bool may =
        place.role != pb::ROLE_WORKER ? gang_may : workers_may && (!is_short || IsInGang(place));
    if (may) Create(place);
  }
}

// Another job may have taken the quota of a pod that is to be replaced.
void Staffing::MakeRoomForGang(const Refusal& refusal) {
  const auto is_leaving = [](const auto& pod) { return pod->gone_by.has_value(); };
  if (!absl::IsResourceExhausted(refusal.status) || !actions_.HasCome(refusal.retry_at) ||
      !actions_.HasCome(refusal.since + kPatienceWithQuota) ||
      std::ranges::any_of(pods_, is_leaving)) {
    return;
  }
  for (const auto& [place, seat] : std::views::reverse(seats_)) {
    if (seat.pod != nullptr && !IsInGang(place)) return actions_.Delete(*seat.pod);
  }
}

void Staffing::Create(Place place) {
  const Seat& seat = seats_.at(place);
  if (seat.pod != nullptr || !seat.vacant) return;
  const Lot lot = LotOf(place);
  if (!situation_.refusals.contains(lot))
    troubles_.push_back({kWaiting, place.Name() + " is starting"});
  decision_.new_pods.push_back({place, blueprint_.PodName(place, seat.predecessors), lot});
}

bool Staffing::MayCreate(Lot lot) {
  const auto refusal = situation_.refusals.find(lot);
  if (refusal == situation_.refusals.end()) return true;
  troubles_.push_back({"CreationRefused", std::string(refusal->second.status.message())});
  return actions_.HasCome(refusal->second.retry_at);
}

// The places that have a ready pod, or soon will. All but one of them must be ready for the next
// eviction. So evictions go one at a time, and a place that cannot be filled holds up none.
int32_t Staffing::CountAvailable() {
  if (!status_.admitted()) return 0;
  return static_cast<int32_t>(std::ranges::count_if(seats_, [&](const auto& entry) {
    const auto& [place, seat] = entry;
    if (seat.leaving) return true;
    if (BlockedSince(place)) return false;
    if (seat.pod == nullptr) return seat.vacant || !blueprint_.gang().queue.empty();
    const std::optional<absl::Time>& since = seat.pod->unready_since;
    return !since || (!seat.pod->trouble && !actions_.HasCome(*since + kLongestStart));
  }));
}

}  // namespace paceline::kube
