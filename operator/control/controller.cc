#include "operator/control/controller.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "io/log.h"

namespace paceline::kube {
namespace {

constexpr int kWorkerThreads = 8;
// Then it is another job's turn.
constexpr size_t kMaxActionsAPass = 32;
// An admission policy that refuses a job's pods may change, and nothing tells of that.
constexpr Duration kTimeBetweenTrials = std::chrono::seconds(30);

const Pod* RunningCoordinator(const Job* job, const Pods& pods) {
  if (job == nullptr || job->finished()) return nullptr;
  const Pod* found = nullptr;
  for (const auto& pod : pods) {
    const bool fits = pod->job_uid == job->uid && pod->place == Place() && pod->running;
    if (fits && !pod->ip.empty() && (found == nullptr || found->gone_by)) found = pod.get();
  }
  return found;
}

std::shared_ptr<const Child> ChildOf(const Job& job, const Cache<Child>& cache) {
  const Cache<Child>::Objects children = cache.Of(job.key);
  const auto found = std::ranges::find(children, job.uid, &Child::job_uid);
  return found == children.end() ? nullptr : *found;
}

// Returns whether it was made.
bool Record(Lot lot, const absl::Status& made, Creations& creations) {
  if (made.ok()) {
    creations.refusals.erase(lot);
    creations.refusals_in_a_row.erase(lot);
    return true;
  }
  const absl::Time now = absl::Now();
  Refusal& refusal = creations.refusals.try_emplace(lot, Refusal{.since = now}).first->second;
  refusal.status = made;
  refusal.retry_at = now + absl::FromChrono(RetryDelay(++creations.refusals_in_a_row[lot]));
  return false;
}

}  // namespace

Controller::Controller(Client& watcher, Client& writer, Metrics& metrics, Options options)
    : metrics_(metrics),
      options_(std::move(options)),
      jobs_(watcher, kJobs.Path(options_.ns), "", [this](auto& key) { queue_.Add(key); }),
      pods_(
          watcher, kPods.Path(options_.ns), kJobLabel, [this](auto& key) { queue_.Add(key); },
          std::bind_front(&Controller::OnPodGone, this)),
      services_(watcher, kServices.Path(options_.ns), kJobLabel,
                [this](auto& key) { queue_.Add(key); }),
      claims_(watcher, kClaims.Path(options_.ns), kJobLabel,
              [this](auto& key) { queue_.Add(key); }),
      actor_(writer,
             {jobs_.reflector(), pods_.reflector(), services_.reflector(), claims_.reflector()},
             options_.endorser, options_.stop),
      prober_([this](auto& key) { queue_.Add(key); }) {
  for (Reflector* reflector :
       {&jobs_.reflector(), &pods_.reflector(), &services_.reflector(), &claims_.reflector()}) {
    threads_.emplace_back([this, reflector] { reflector->Run(options_.stop); });
  }
  threads_.emplace_back([this] { prober_.Run(options_.stop); });
  for (int i = 0; i < kWorkerThreads; ++i) threads_.emplace_back([this] { Work(); });
}

void Controller::ReconcileAll() {
  for (const auto& job : jobs_.All()) queue_.Add(job->key);
  for (const auto& pod : pods_.All()) queue_.Add(pod->key);
}

bool Controller::ready() const {
  return jobs_.reflector().listed() && pods_.reflector().listed() &&
         services_.reflector().listed() && claims_.reflector().listed();
}

Metrics::Readings Controller::Readings() const {
  return {.leading = options_.leading(), .backlog = queue_.backlog(), .jobs = jobs_.All()};
}

void Controller::Work() {
  while (!ready() && SleepUntil(Now() + std::chrono::milliseconds(20), options_.stop)) {
  }
  while (const std::optional<JobKey> key = queue_.Take(options_.stop)) {
    absl::Status status;
    if (options_.leading()) {
      const Time began = Now();
      try {
        status = Pass(*key);
      } catch (const std::exception& error) {  // Whatever one job holds, the others go on.
        status = absl::InternalError(error.what());
      }
      metrics_.CountPass(Now() - began, !status.ok());
    } else {
      prober_.Follow(*key, nullptr, "");
      NotesFor(*key, nullptr);
      TakeDeparted(*key);
    }
    // A conflict only means that there is news.
    if (!status.ok() && !absl::IsAborted(status) && !absl::IsCancelled(status)) {
      LogWarning(fmt::format("{}/{}: {}", key->ns, key->name, std::string(status.message())));
    }
    queue_.Done(*key, !status.ok());
  }
}

absl::Status Controller::Pass(const JobKey& key) {
  const auto jobs = jobs_.Of(key);
  const Job* job = jobs.empty() ? nullptr : jobs[0].get();
  Situation situation{.job = job, .pods = pods_.Of(key), .departed = TakeDeparted(key)};
  absl::Cleanup keep_departed = [&] { OnPodGone(situation.departed); };
  if (job != nullptr) situation.claim = ChildOf(*job, claims_);
  if (job != nullptr && !situation.claim && job->status.has_claim_name()) {
    for (const auto& claim : claims_.All()) {
      const bool is_named = claim->key.ns == key.ns && claim->name == job->status.claim_name();
      if (is_named && claim->job_uid != job->uid) situation.borrowed_claim = claim;
    }
  }
  situation.coordinator = prober_.Follow(key, RunningCoordinator(job, situation.pods),
                                         job != nullptr ? job->status.authority() : "");
  Notes* notes = NotesFor(key, job);
  if (notes != nullptr) {
    RETURN_IF_ERROR(Redraw(*job, situation.pods, *notes));
    if (!ChildOf(*job, services_)) notes->creations.applied.erase(&kServices);
    if (job->status.has_secret_name()) notes->creations.new_keys.reset();
    situation.blueprint = notes->blueprint ? &*notes->blueprint : nullptr;
    situation.problem = notes->problem;
    situation.new_keys = notes->creations.new_keys;
    situation.refusals = notes->creations.refusals;
  }
  if (const Blueprint* blueprint = situation.blueprint;
      blueprint != nullptr && !blueprint->IsPinned(job->status)) {
    for (const auto& pod : situation.pods) {
      if (pod->job_uid != job->uid || !pod->resolved || !blueprint->IsCurrent(*pod)) continue;
      situation.pins = actor_.ReadPins(*pod);
      if (situation.pins->ok()) break;
    }
  }

  situation.now = absl::Now();
  const Decision decision = Reconcile(situation);
  if (decision.wake_at != absl::InfiniteFuture()) {
    queue_.Add(key, Now() + FromSeconds(absl::ToDoubleSeconds(decision.wake_at - absl::Now())));
  }
  std::string version = job != nullptr ? job->version : "";
  if (decision.status) {
    ASSIGN_OR_RETURN(version, actor_.WriteStatus(*job, *decision.status));
  }
  std::move(keep_departed).Cancel();

  absl::Status acted;
  for (const Action& action : decision.actions | std::views::take(kMaxActionsAPass)) {
    if (options_.leading()) acted.Update(actor_.Act(key, job, version, action));
  }
  if (decision.actions.size() > kMaxActionsAPass) {
    queue_.Add(key);
  } else if (notes != nullptr && options_.leading()) {
    Create(situation, decision, *notes);
  }
  for (const Event& event : decision.events | std::views::take(kMaxActionsAPass)) {
    actor_.PostEvent(*job, event);
  }
  return acted;
}

Controller::Notes* Controller::NotesFor(const JobKey& key, const Job* job) {
  const std::scoped_lock lock(mutex_);
  if (job == nullptr || job->deleting || job->finished()) {
    notes_.erase(key);
    return nullptr;
  }
  Notes& notes = notes_[key];
  if (notes.uid != job->uid) notes = {.uid = job->uid};
  return &notes;
}

absl::Status Controller::Redraw(const Job& job, const Pods& pods, Notes& notes) {
  std::string source = Blueprint::SourceOf(job);
  if (notes.drawn_from == source && Now() < notes.draw_again_at) return absl::OkStatus();
  absl::StatusOr<Blueprint> drawn = Blueprint::Draw(job, options_.defaults);
  notes.draw_again_at = kNever;
  // Pods that run are not given up for ones that cannot be made.
  const auto is_outdated = [&](const auto& pod) {
    return pod->job_uid == job.uid && pod->running && !pod->gone_by && !drawn->IsCurrent(*pod);
  };
  if (drawn.ok() && drawn->has_keys() && std::ranges::any_of(pods, is_outdated)) {
    const absl::Status tried = actor_.TryOut(job, *drawn);
    if (!absl::IsInvalidArgument(tried) && !absl::IsPermissionDenied(tried)) RETURN_IF_ERROR(tried);
    if (!tried.ok()) {
      drawn = tried;
      notes.draw_again_at = Now() + kTimeBetweenTrials;
      queue_.Add(job.key, notes.draw_again_at);
    }
  }
  notes.drawn_from = std::move(source);
  notes.problem = drawn.status();
  if (drawn.ok()) notes.blueprint = *std::move(drawn);
  if (std::exchange(notes.generation, job.generation) != job.generation) {
    notes.creations.refusals.clear();
    notes.creations.refusals_in_a_row.clear();
  }
  return absl::OkStatus();
}

void Controller::Create(const Situation& situation, const Decision& decision, Notes& notes) {
  const Job& job = *situation.job;
  Creations& creations = notes.creations;
  if (!decision.set_up) return;
  const Blueprint& blueprint = *notes.blueprint;
  const size_t refusals = creations.refusals.size();
  bool again = decision.set_up->makes_keys;
  const auto record = [&](Lot lot, const absl::Status& made) {
    again = again || !made.ok();
    return Record(lot, made, creations);
  };

  if (record(Lot::kSetUp, actor_.SetUpJob(job, blueprint, *decision.set_up, creations))) {
    // A refusal whose time has come, with nothing to try again, is about a pod that is not needed.
    for (const Lot lot : {Lot::kGang, Lot::kWorkers}) {
      const auto refusal = creations.refusals.find(lot);
      if (refusal != creations.refusals.end() && refusal->second.retry_at <= situation.now &&
          std::ranges::count(decision.new_pods, lot, &NewPod::lot) == 0) {
        Record(lot, absl::OkStatus(), creations);
      }
    }
    if (decision.all_or_none && !decision.new_pods.empty()) {
      record(Lot::kGang,
             actor_.CreateTogether(job, blueprint, decision.new_pods, kMaxActionsAPass));
    } else {
      for (const NewPod& pod : decision.new_pods | std::views::take(kMaxActionsAPass)) {
        if (!record(pod.lot, actor_.CreatePod(job, blueprint, pod))) break;
      }
    }
  }
  if (again || creations.refusals.size() != refusals) queue_.Add(job.key);
}

// A coordinator that is deleted leaves its last report in the pod, which then goes at once.
void Controller::OnPodGone(const std::shared_ptr<const Pod>& pod) {
  if (!pod || pod->place != Place() || !pod->exit) return;
  const std::scoped_lock lock(mutex_);
  departed_[pod->key] = pod;
}

std::shared_ptr<const Pod> Controller::TakeDeparted(const JobKey& key) {
  const std::scoped_lock lock(mutex_);
  auto entry = departed_.extract(key);
  return entry ? std::move(entry.mapped()) : nullptr;
}

}  // namespace paceline::kube
