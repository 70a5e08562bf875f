#include "operator/api/job_calls.h"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/runtime/identity.h"
#include "core/spec/job_spec.h"
#include "core/spec/json.h"
#include "core/spec/limits.h"
#include "operator/api/file_calls.h"
#include "operator/api/log_calls.h"
#include "operator/kube/resources.h"
#include "operator/reconcile/conditions.h"
#include "operator/reconcile/objects.h"
#include "operator/upload/pieces.h"

namespace paceline::kube {
namespace {

constexpr int kMaxPage = 500;

// The worst YAML takes 250 times its size to parse, so bodies take turns.
std::unique_lock<std::mutex> TurnToParse() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

absl::StatusOr<Json> Tidy(absl::StatusOr<Json> job) {
  if (job.ok()) (*job)["metadata"].erase("managedFields");
  return job;
}

absl::StatusOr<Json> Submit(const JobCall& call) {
  RETURN_IF_ERROR(call.caller.Require({"create", call.ns}));
  std::unique_lock turn = TurnToParse();
  ASSIGN_OR_RETURN(JobFile file, ReadJobFile(call.body, "body"));
  turn.unlock();
  if (!file.other_objects.empty()) {
    return absl::InvalidArgumentError(
        fmt::format("the body also has {}, and this API creates only jobs; send the job alone",
                    file.other_objects.front()));
  }
  pb::TrainingJob& job = file.job;
  pb::Metadata& metadata = *job.mutable_metadata();
  if (metadata.has_namespace_() && metadata.namespace_() != call.ns) {
    return absl::InvalidArgumentError(fmt::format("metadata.namespace is {}, but the path says {}",
                                                  metadata.namespace_(), call.ns));
  }
  RETURN_IF_ERROR(CheckUploadSize(job.spec().workers().upload().bytes()));
  // The API server's audit log will name only the operator.
  if (!call.caller.is_direct()) {
    (*metadata.mutable_annotations())["paceline.dev/submitted-by"] = call.caller.name();
  }
  return Tidy(call.client.Create(kJobs.Path(call.ns), ParseJson(ToJson(job))));
}

absl::StatusOr<Json> List(const JobCall& call) {
  RETURN_IF_ERROR(call.caller.Require({"list", call.ns}));
  ASSIGN_OR_RETURN(const int limit, QueryNumber(call, "limit", 1, kMaxPage, kMaxPage));
  ASSIGN_OR_RETURN(
      Json page, call.client.Get(fmt::format("{}?limit={}&continue={}", kJobs.Path(call.ns), limit,
                                             PercentEncode(QueryText(call, "continue", "")))));
  Json list = {{"items", Json::array()}};
  for (Json& job : page["items"]) list["items"].push_back(*Tidy(std::move(job)));
  if (const std::string next = TextAt(page, "metadata", "continue"); !next.empty()) {
    list["continue"] = next;
  }
  return list;
}

absl::StatusOr<Json> Get(const JobCall& call) {
  RETURN_IF_ERROR(call.caller.Require({"get", call.ns, call.name}));
  return Tidy(call.client.Get(kJobs.Path(call.ns, call.name)));
}

absl::StatusOr<Json> Delete(const JobCall& call) {
  RETURN_IF_ERROR(call.caller.Require({"delete", call.ns, call.name}));
  RETURN_IF_ERROR(call.client.Delete(kJobs.Path(call.ns, call.name)).status());
  return Json{{"deleted", call.name}};
}

// Answers with no more than the right to scale would show.
absl::StatusOr<Json> Scale(const JobCall& call) {
  RETURN_IF_ERROR(call.caller.Require({"patch", call.ns, call.name, kJobs.plural, "scale"}));
  std::unique_lock turn = TurnToParse();
  ASSIGN_OR_RETURN(Json body, ParseYaml(call.body, "body"));
  turn.unlock();
  const int64_t workers = IntegerAt(body, "workers").value_or(0);
  if (body.size() != 1 || workers < 1 || workers > kMaxWorkers) {
    return absl::InvalidArgumentError(
        fmt::format(R"(the body must be {{"workers": N}}, with N from 1 to {})", kMaxWorkers));
  }
  const Json patch = {{"spec", {{"workers", {{"replicas", workers}}}}}};
  RETURN_IF_ERROR(call.client.Patch(kJobs.Path(call.ns, call.name), patch).status());
  return body;
}

absl::StatusOr<Json> Suspend(const JobCall& call) {
  RETURN_IF_ERROR(call.caller.Require({"patch", call.ns, call.name}));
  return Tidy(call.client.Patch(kJobs.Path(call.ns, call.name), {{"spec", {{"suspend", true}}}}));
}

absl::StatusOr<Json> Resume(const JobCall& call) {
  RETURN_IF_ERROR(call.caller.Require({"patch", call.ns, call.name}));
  const std::string path = kJobs.Path(call.ns, call.name);
  ASSIGN_OR_RETURN(const Json object, call.client.Get(path));
  const Job job = Job::Decode(object);
  if (job.status.state() == kSucceeded && !job.suspended) {
    return absl::AbortedError(call.name + " has succeeded, so there is nothing to resume");
  }
  Json patch = {{"spec", {{"suspend", false}}}};
  if (job.status.state() == kFailed || job.status.has_failed_generation()) {
    patch["metadata"]["annotations"][kResumeAnnotation] = Timestamp(absl::Now(), 3);
  }
  return Tidy(call.client.Patch(path, patch));
}

}  // namespace

std::string QueryText(const JobCall& call, const char* name, const char* usual) {
  return call.query.contains(name) ? call.query.at(name) : usual;
}

absl::StatusOr<int> QueryNumber(const JobCall& call, const char* name, int least, int most,
                                int usual) {
  int number = usual;
  if (call.query.contains(name) &&
      (!absl::SimpleAtoi(call.query.at(name), &number) || number < least || number > most)) {
    return absl::InvalidArgumentError(fmt::format("{} must be from {} to {}", name, least, most));
  }
  return number;
}

absl::StatusOr<std::vector<Json>> ListLabelled(const JobCall& call, const Resource& resource,
                                               const std::map<std::string, std::string>& labels) {
  const std::string selector = absl::StrJoin(labels, ",", absl::PairFormatter("="));
  ASSIGN_OR_RETURN(const Json list, call.client.Get(resource.Path(call.ns) +
                                                    "?labelSelector=" + PercentEncode(selector)));
  std::vector<Json> items(At(list, "items").begin(), At(list, "items").end());
  const auto freshness = [](const Json& item) {
    return std::pair(!At(item, "metadata").contains("deletionTimestamp"),
                     TextAt(item, "metadata", "creationTimestamp"));
  };
  std::sort(items.begin(), items.end(),
            [&](const Json& a, const Json& b) { return freshness(a) > freshness(b); });
  return items;
}

absl::StatusOr<std::vector<Json>> PodsAt(const JobCall& call, const std::string& job_uid,
                                         Place place) {
  return ListLabelled(call, kPods,
                      {{kUidLabel, job_uid},
                       {kRoleLabel, std::string(RoleName(place.role))},
                       {kIndexLabel, std::to_string(place.index)}});
}

std::span<const JobRoute> JobRoutes() {
  static const std::vector<JobRoute> kRoutes = {
      {"GET", "/v1/jobs", List, 200, {"limit", "continue"}},
      {"GET", "/v1/namespaces/*/jobs", List, 200, {"limit", "continue"}},
      {"POST", "/v1/namespaces/*/jobs", Submit, 201},
      {"GET", "/v1/namespaces/*/jobs/*", Get},
      {"DELETE", "/v1/namespaces/*/jobs/*", Delete},
      {"POST", "/v1/namespaces/*/jobs/*/scale", Scale},
      {"POST", "/v1/namespaces/*/jobs/*/suspend", Suspend},
      {"POST", "/v1/namespaces/*/jobs/*/resume", Resume},
      {"GET", "/v1/namespaces/*/jobs/*/logs", ReadLog, 200, {"role", "index", "tailLines"}},
      {"GET",
       "/v1/namespaces/*/jobs/*/logs/follow",
       FollowLog,
       200,
       {"role", "index", "tailLines", "after"}},
      {"PUT", "/v1/namespaces/*/jobs/*/upload/*", PutUploadPiece},
      {"GET", "/v1/namespaces/*/jobs/*/files", ListResults, 200, {"claim"}},
      {"GET", "/v1/namespaces/*/jobs/*/files/*", ReadResultPiece, 200, {"claim", "offset"}},
      {"DELETE", "/v1/namespaces/*/jobs/*/files", DeleteFiles, 200, {"claim"}},
  };
  return kRoutes;
}

}  // namespace paceline::kube
