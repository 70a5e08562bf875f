#include "operator/control/actor.h"

#include <fmt/core.h>

#include <ranges>
#include <utility>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/base/utf8.h"
#include "core/spec/json.h"
#include "io/log.h"
#include "operator/pod/layout.h"
#include "operator/reconcile/quota.h"

namespace paceline::kube {
namespace {

using Kind = Action::Kind;

constexpr Duration kCachePatience = std::chrono::seconds(10);
constexpr size_t kMaxEventBytes = 1000;
constexpr size_t kMaxPinsBytes = 64 << 10;

// The API server answers 403 for a full quota as for a pod that is not allowed.
absl::Status TellQuotaApart(const absl::Status& status) {
  const bool full =
      absl::IsPermissionDenied(status) && absl::StrContains(status.message(), "exceeded quota");
  return full ? absl::ResourceExhaustedError(status.message()) : status;
}

// A strategic merge patch.
Json PatchOfPod(const Action& action) {
  switch (action.kind) {
    case Kind::kPinPod:
      return {{"metadata", {{"annotations", {{kPinsAnnotation, action.pins}}}}}};
    case Kind::kStopPod:
      return {{"spec", {{"activeDeadlineSeconds", 1}}}};
    case Kind::kOpenGate:
      return {{"spec",
               {{"schedulingGates", Json::array({{{"name", kGangGate}, {"$patch", "delete"}}})}}}};
    case Kind::kEndGroup:
      return {{"metadata", {{"annotations", {{kKueueRetriableAnnotation, "false"}}}}}};
    default:
      return {{"metadata",
               {{"$deleteFromPrimitiveList/finalizers",
                 Json::array({kOutcomeFinalizer, kKueueFinalizer})}}}};
  }
}

}  // namespace

Actor::Actor(Client& client, Reflectors reflectors, Authority endorser, std::stop_token stop)
    : client_(client),
      reflectors_(reflectors),
      endorser_(std::move(endorser)),
      stop_(std::move(stop)) {}

absl::StatusOr<std::string> Actor::WriteStatus(const Job& job,
                                               const pb::TrainingJobStatus& status) {
  const absl::StatusOr<Json> written = client_.Update(
      kJobs.Path(job.key.ns, job.key.name) + "/status",
      {{"apiVersion", kJobs.api_version},
       {"kind", kJobs.kind},
       {"metadata", {{"name", job.key.name}, {"uid", job.uid}, {"resourceVersion", job.version}}},
       {"status", ParseJson(ToJson(status))}});
  if (absl::IsNotFound(written.status())) return absl::AbortedError("the job has been deleted");
  RETURN_IF_ERROR(Await(reflectors_.jobs, written));
  // An older CRD drops what it does not know, and the job would get new keys for ever.
  if (status.has_admitted() && !At(*written, "status").contains("admitted")) {
    return absl::FailedPreconditionError(
        "the TrainingJob CRD is older than the operator: apply helm/paceline/crds");
  }
  return TextAt(*written, "metadata", "resourceVersion");
}

void Actor::PostEvent(const Job& job, const Event& event) {
  const std::string message = Abridge(event.message, kMaxEventBytes);
  LogInfo(fmt::format("{}/{}: {}: {}", job.key.ns, job.key.name, event.reason, Dump(message)));
  const std::string now = Timestamp(absl::Now());
  const Json subject = {{"apiVersion", kJobs.api_version},
                        {"kind", kJobs.kind},
                        {"namespace", job.key.ns},
                        {"name", job.key.name},
                        {"uid", job.uid}};
  // The status has all that matters, so an event that cannot be posted is let go.
  client_
      .Create(kEvents.Path(job.key.ns),
              {{"metadata",
                {{"name", fmt::format("{}.{:x}", job.key.name, absl::GetCurrentTimeNanos())}}},
               {"involvedObject", subject},
               {"type", event.warning ? "Warning" : "Normal"},
               {"reason", event.reason},
               {"message", message},
               {"source", {{"component", "paceline-operator"}}},
               {"firstTimestamp", now},
               {"lastTimestamp", now},
               {"count", 1}})
      .IgnoreError();
}

absl::Status Actor::Act(const JobKey& key, const Job* job, const std::string& version,
                        const Action& action) {
  const std::string pod = kPods.Path(key.ns, action.name);
  absl::Status status;
  if (action.kind == Kind::kDeleteJob) {
    // At this version, since its time to live may just have been extended.
    status = client_
                 .Delete(kJobs.Path(key.ns, key.name),
                         {{"uid", action.uid}, {"resourceVersion", version}})
                 .status();
  } else if (action.kind == Kind::kShareClaim) {
    const Json metadata = {{"uid", action.uid}, {"annotations", {{kSharedAnnotation, "true"}}}};
    status = Await(reflectors_.claims,
                   client_.Patch(kClaims.Path(key.ns, action.name), {{"metadata", metadata}}));
  } else if (action.kind == Kind::kOwnClaim || action.kind == Kind::kDisownClaim) {
    const Json owners = action.kind == Kind::kOwnClaim ? job->OwnerReferences() : Json();
    status =
        Await(reflectors_.claims,
              client_.Patch(kClaims.Path(key.ns, action.name),
                            {{"metadata", {{"uid", action.uid}, {"ownerReferences", owners}}}}));
  } else if (action.kind == Kind::kDeletePod) {
    status =
        Await(reflectors_.pods, client_.Delete(pod, {{"uid", action.uid}}, action.grace_seconds));
  } else {
    Json patch = PatchOfPod(action);
    patch["metadata"]["uid"] = action.uid;
    status = Await(reflectors_.pods, client_.Patch(pod, patch, /*strategic=*/true));
  }
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

// A container's last words would be handier, but may be cut to a few hundred bytes.
absl::StatusOr<std::string> Actor::ReadPins(const Pod& pod) {
  ASSIGN_OR_RETURN(const std::string line,
                   client_.GetText(fmt::format("{}/log?container={}&tailLines=1&limitBytes={}",
                                               kPods.Path(pod.key.ns, pod.name), kResolveContainer,
                                               kMaxPinsBytes)));
  std::string pins = TextAt(ParseJson(line), "pins");
  if (pins.empty()) return absl::DataLossError("the log of " + pod.name + " lacks them");
  return pins;
}

absl::Status Actor::SetUpJob(const Job& job, const Blueprint& blueprint, const SetUp& set_up,
                             Creations& creations) {
  if (set_up.makes_keys && !creations.new_keys) {
    const Token token = Token::Generate();
    const Authority authority = Authority::OfJob(token);
    const Json secret = blueprint.MakeSecret({{"token", token.text()},
                                              {"ca.crt", authority.certificate()},
                                              {"endorsement", endorser_.Endorse(authority)}});
    ASSIGN_OR_RETURN(const Json made, client_.Create(kSecrets.Path(job.key.ns), secret));
    creations.new_keys = {TextAt(made, "metadata", "name"), authority.certificate()};
  }
  if (set_up.makes_claim) {
    const absl::Status made =
        Await(reflectors_.claims, client_.Create(kClaims.Path(job.key.ns), blueprint.MakeClaim()));
    if (!absl::IsAlreadyExists(made)) RETURN_IF_ERROR(made);
  }
  for (const auto& [resource, object] : set_up.manifests) {
    if (creations.applied[resource] == object) continue;
    const absl::StatusOr<Json> applied = client_.Apply(*resource, object);
    if (absl::IsNotFound(applied.status())) {
      return absl::NotFoundError(
          fmt::format("the cluster has no {} of {}", resource->kind, resource->api_version));
    }
    RETURN_IF_ERROR(resource == &kServices ? Await(reflectors_.services, applied)
                                           : applied.status());
    creations.applied[resource] = object;
  }
  return absl::OkStatus();
}

absl::Status Actor::CreatePod(const Job& job, const Blueprint& blueprint, const NewPod& pod) {
  const Json object = blueprint.MakePod(pod.place, pod.name, absl::Now());
  return TellQuotaApart(Await(reflectors_.pods, client_.Create(kPods.Path(job.key.ns), object)));
}

absl::Status Actor::CreateTogether(const Job& job, const Blueprint& blueprint,
                                   const std::vector<NewPod>& pods, size_t most) {
  const std::scoped_lock turn(turns_[std::hash<std::string>()(job.key.ns) % turns_.size()]);
  std::map<pb::Role, uint32_t> counts;
  for (const NewPod& pod : pods) ++counts[pod.place.role];
  std::vector<Pending> pending;
  for (const auto& [role, count] : counts) {
    ASSIGN_OR_RETURN(Json pod, TryPod(job, blueprint, role));
    pending.push_back({std::move(pod), count});
  }
  ASSIGN_OR_RETURN(const Json quotas, client_.Get(kQuotas.Path(job.key.ns)));
  RETURN_IF_ERROR(CheckRoom(At(quotas, "items"), pending));
  for (const NewPod& pod : pods | std::views::take(most)) {
    RETURN_IF_ERROR(CreatePod(job, blueprint, pod));
  }
  return absl::OkStatus();
}

absl::Status Actor::TryOut(const Job& job, const Blueprint& blueprint) {
  for (const pb::Role role : {pb::ROLE_COORDINATOR, pb::ROLE_PS, pb::ROLE_WORKER}) {
    if (blueprint.Replicas(role) == 0) continue;
    const absl::Status tried = TryPod(job, blueprint, role).status();
    if (!absl::IsResourceExhausted(tried)) RETURN_IF_ERROR(tried);
  }
  return absl::OkStatus();
}

// The answer has what the namespace's LimitRanges and webhooks add.
absl::StatusOr<Json> Actor::TryPod(const Job& job, const Blueprint& blueprint, pb::Role role) {
  const Place place{role, 0};
  absl::StatusOr<Json> pod = client_.TryCreate(
      kPods.Path(job.key.ns), blueprint.MakePod(place, blueprint.PodName(place, "a trial")));
  RETURN_IF_ERROR(TellQuotaApart(pod.status()));
  return pod;
}

absl::Status Actor::Await(const Reflector& reflector, const absl::StatusOr<Json>& written) const {
  RETURN_IF_ERROR(written.status());
  if (reflector.AwaitWrite(*written, kCachePatience, stop_)) return absl::OkStatus();
  return absl::UnavailableError("the API server's watch is lagging behind its writes");
}

}  // namespace paceline::kube
