#include "operator/api/log_calls.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "core/runtime/identity.h"
#include "core/spec/limits.h"
#include "operator/reconcile/objects.h"

namespace paceline::kube {
namespace {

constexpr int kUsualTailLines = 1000;
constexpr int kMaxTailLines = 100'000;
constexpr size_t kMaxLogBytes = 4 << 20;

struct LogSource {
  Job job;
  Place place;
  std::vector<Json> pods;
};

absl::StatusOr<LogSource> FindLogSource(const JobCall& call) {
  RETURN_IF_ERROR(call.caller.Require({"get", call.ns, "", kPods.plural, "log"}));
  RETURN_IF_ERROR(call.caller.Require({"get", call.ns, call.name}));
  ASSIGN_OR_RETURN(const Json job, call.client.Get(kJobs.Path(call.ns, call.name)));
  LogSource source{.job = Job::Decode(job)};
  const std::string role = QueryText(call, "role", "coordinator");
  if (role != "coordinator" && role != "ps" && role != "worker") {
    return absl::InvalidArgumentError("role must be coordinator, ps or worker");
  }
  for (const pb::Role each : {pb::ROLE_PS, pb::ROLE_WORKER}) {
    if (role == RoleName(each)) source.place.role = each;
  }
  ASSIGN_OR_RETURN(source.place.index, QueryNumber(call, "index", 0, kMaxWorkers - 1, 0));
  ASSIGN_OR_RETURN(source.pods, PodsAt(call, source.job.uid, source.place));
  return source;
}

bool HasLog(const Json& container) {
  const Json& state = At(container, "state");
  return state.contains("running") || state.contains("terminated");
}

std::string MainContainerOf(const Json& pod) {
  return TextAt(pod, "metadata", "annotations", kMainContainerAnnotation);
}

bool MainHasLog(const Json& pod) {
  return HasLog(Find(At(pod, "status", "containerStatuses"), "name", MainContainerOf(pod)));
}

absl::StatusOr<std::string> LogOf(const JobCall& call, const Json& pod,
                                  const std::string& container, const std::string& query) {
  return call.client.GetText(fmt::format("{}/log?container={}&limitBytes={}&{}",
                                         kPods.Path(call.ns, TextAt(pod, "metadata", "name")),
                                         PercentEncode(container), kMaxLogBytes, query));
}

absl::StatusOr<std::string> NewLines(const JobCall& call, const Json& pod, absl::Time& time,
                                     const std::string& query) {
  if (!MainHasLog(pod)) return "";
  absl::StatusOr<std::string> log =
      LogOf(call, pod, MainContainerOf(pod), "timestamps=true&" + query);
  // The pod has just gone, or its container.
  if (absl::IsNotFound(log.status()) || absl::IsInvalidArgument(log.status())) return "";
  RETURN_IF_ERROR(log.status());
  std::string lines = LinesAfter(*log, time);
  if (!lines.empty() || log->size() < kMaxLogBytes) return lines;
  // Kubernetes starts only at whole seconds, so the rest of this one is out of reach.
  time = absl::FromUnixSeconds(absl::ToUnixSeconds(time) + 1);
  return "[...]\n";
}

}  // namespace

std::string LinesAfter(std::string_view log, absl::Time& time) {
  const absl::Time seen = time;
  std::string lines;
  for (size_t end = 0; (end = log.find('\n')) != std::string_view::npos;
       log.remove_prefix(end + 1)) {
    const size_t space = std::min(log.find(' '), end);
    const std::optional<absl::Time> written = ParseTime(std::string(log.substr(0, space)));
    if (!written || *written <= seen || space == end) continue;
    time = std::max(time, *written);
    lines += log.substr(space + 1, end - space);
  }
  return lines;
}

absl::StatusOr<Json> ReadLog(const JobCall& call) {
  ASSIGN_OR_RETURN(const LogSource source, FindLogSource(call));
  ASSIGN_OR_RETURN(const int lines,
                   QueryNumber(call, "tailLines", 1, kMaxTailLines, kUsualTailLines));
  if (source.pods.empty()) {
    return absl::NotFoundError(fmt::format("{} has no pod for {}", call.name, source.place.Name()));
  }
  const Json& pod = source.pods[0];
  std::string container = MainContainerOf(pod);
  // Until that has started, the news is in the last init container that has, such as pip's.
  for (const Json& each : At(pod, "status", "initContainerStatuses")) {
    if (!MainHasLog(pod) && HasLog(each)) container = TextAt(each, "name");
  }
  ASSIGN_OR_RETURN(std::string text,
                   LogOf(call, pod, container, fmt::format("tailLines={}", lines)));
  return Json(std::move(text));
}

// A cursor is a pod's uid, an underscore, and the time of the last line that was read.
absl::StatusOr<Json> FollowLog(const JobCall& call) {
  ASSIGN_OR_RETURN(const LogSource source, FindLogSource(call));
  ASSIGN_OR_RETURN(const int tail, QueryNumber(call, "tailLines", 1, kMaxTailLines, 0));
  const std::string cursor = QueryText(call, "after", "");
  const size_t mark = cursor.find('_');
  std::string uid = cursor.substr(0, mark);
  const std::optional<absl::Time> given = ParseTime(cursor.substr(mark + 1));
  if (!cursor.empty() && !given) {
    return absl::InvalidArgumentError("after must be the `next` of an earlier answer");
  }
  absl::Time time = given.value_or(absl::UnixEpoch());
  const auto uid_of = [](const Json& pod) { return TextAt(pod, "metadata", "uid"); };
  const auto since = [&] { return "sinceTime=" + PercentEncode(Timestamp(time)); };

  std::string text;
  if (const auto pod = std::ranges::find(source.pods, uid, uid_of); pod != source.pods.end()) {
    ASSIGN_OR_RETURN(text, NewLines(call, *pod, time, since()));
  }
  if (text.empty() && !source.pods.empty() && uid_of(source.pods[0]) != uid) {
    uid = uid_of(source.pods[0]);
    time = absl::UnixEpoch();
    const bool tails = cursor.empty() && tail > 0;
    ASSIGN_OR_RETURN(text, NewLines(call, source.pods[0], time,
                                    tails ? fmt::format("tailLines={}", tail) : since()));
  }
  const bool runs =
      std::ranges::any_of(source.pods, [](const Json& pod) { return Pod::Decode(pod).running; });
  return Json{{"text", text},
              {"pod", uid},
              {"next", uid + "_" + Timestamp(time, 9)},
              {"ended", source.job.finished() && !runs && text.empty()}};
}

}  // namespace paceline::kube
