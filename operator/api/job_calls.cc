#include "operator/api/job_calls.h"

#include <fmt/core.h>

#include <mutex>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/spec/job_spec.h"
#include "core/spec/json.h"
#include "core/spec/limits.h"
#include "operator/kube/resources.h"
#include "operator/reconcile/conditions.h"
#include "operator/reconcile/objects.h"

namespace paceline::kube {
namespace {

constexpr int kMaxPage = 500;
constexpr int kUsualTailLines = 1000;
constexpr int kMaxTailLines = 100'000;
constexpr int kMaxLogBytes = 4 << 20;

// The worst YAML takes 250 times its size to parse, so bodies take turns.
std::unique_lock<std::mutex> TurnToParse() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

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
  // The API server's audit log will name only the operator.
  (*metadata.mutable_annotations())["paceline.dev/submitted-by"] = call.caller.name();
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

absl::StatusOr<Json> Logs(const JobCall& call) {
  RETURN_IF_ERROR(call.caller.Require({"get", call.ns, "", kPods.plural, "log"}));
  ASSIGN_OR_RETURN(const Json job, Get(call));
  const std::string role = QueryText(call, "role", "coordinator");
  if (role != "coordinator" && role != "ps" && role != "worker") {
    return absl::InvalidArgumentError("role must be coordinator, ps or worker");
  }
  ASSIGN_OR_RETURN(const int index, QueryNumber(call, "index", 0, kMaxWorkers - 1, 0));
  ASSIGN_OR_RETURN(const int lines,
                   QueryNumber(call, "tailLines", 1, kMaxTailLines, kUsualTailLines));

  const std::string selector =
      fmt::format("{}={},{}={},{}={}", kUidLabel, TextAt(job, "metadata", "uid"), kRoleLabel, role,
                  kIndexLabel, index);
  ASSIGN_OR_RETURN(const Json pods, call.client.Get(kPods.Path(call.ns) +
                                                    "?labelSelector=" + PercentEncode(selector)));
  const Json* newest = nullptr;
  const auto age = [](const Json& pod) {
    return std::pair(!At(pod, "metadata").contains("deletionTimestamp"),
                     TextAt(pod, "metadata", "creationTimestamp"));
  };
  for (const Json& pod : At(pods, "items")) {
    if (newest == nullptr || age(pod) > age(*newest)) newest = &pod;
  }
  if (newest == nullptr) {
    return absl::NotFoundError(fmt::format("{} has no pod for {}-{}", call.name, role, index));
  }
  const Json& metadata = At(*newest, "metadata");
  ASSIGN_OR_RETURN(std::string text,
                   call.client.GetText(fmt::format(
                       "{}/log?container={}&tailLines={}&limitBytes={}",
                       kPods.Path(call.ns, TextAt(metadata, "name")),
                       PercentEncode(TextAt(metadata, "annotations", kMainContainerAnnotation)),
                       lines, kMaxLogBytes)));
  return Json(std::move(text));
}

}  // namespace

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
      {"GET", "/v1/namespaces/*/jobs/*/logs", Logs, 200, {"role", "index", "tailLines"}},
  };
  return kRoutes;
}

}  // namespace paceline::kube
