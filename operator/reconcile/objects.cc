#include "operator/reconcile/objects.h"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "core/node/membership.h"
#include "operator/kube/resources.h"

namespace paceline::kube {
namespace {

JobKey KeyOfChild(const Json& metadata) {
  return {TextAt(metadata, "namespace"), TextAt(metadata, "labels", kJobLabel)};
}

std::string OwnerOf(const Json& metadata) {
  return TextAt(Find(At(metadata, "ownerReferences"), "kind", kJobs.kind), "uid");
}

Place PlaceOf(const Json& labels) {
  Place place{.role = pb::ROLE_WORKER};
  for (const pb::Role role : {pb::ROLE_COORDINATOR, pb::ROLE_PS}) {
    if (TextAt(labels, kRoleLabel) == RoleName(role)) place.role = role;
  }
  if (!absl::SimpleAtoi(TextAt(labels, kIndexLabel), &place.index)) place.index = UINT32_MAX;
  return place;
}

Pod::Exit ExitOf(const Json& terminated) {
  Pod::Exit exit{.status = static_cast<int>(IntegerAt(terminated, "exitCode").value_or(-1)),
                 .last_words = TextAt(terminated, "message")};
  absl::StripTrailingAsciiWhitespace(&exit.last_words);
  const std::string reason = TextAt(terminated, "reason");
  exit.disrupted = reason.ends_with("Unknown");  // The node was restarted under it.
  exit.how = reason == "OOMKilled"    ? "ran out of memory"
             : reason == "StartError" ? "could not be started"
             : exit.disrupted         ? "was lost with its node"
                                      : fmt::format("exited with status {}", exit.status);
  exit.time = ParseTime(TextAt(terminated, "finishedAt")).value_or(absl::UnixEpoch());
  const auto start = ParseTime(TextAt(terminated, "startedAt"));
  if (start > absl::UnixEpoch()) exit.lifetime = exit.time - *start;
  return exit;
}

std::optional<Pod::Exit> ExitOfPod(const Json& status, const Json& main_state) {
  std::optional<Pod::Exit> exit;
  const bool failed = TextAt(status, "phase") == "Failed";
  if (main_state.contains("terminated")) exit = ExitOf(main_state["terminated"]);
  for (const Json& container : At(status, "initContainerStatuses")) {
    const Json& terminated = At(container, "state", "terminated");
    if (exit || !failed || IntegerAt(terminated, "exitCode").value_or(0) == 0) continue;
    exit = ExitOf(terminated);
    exit->how =
        fmt::format("never ran: the init container {} {}", TextAt(container, "name"), exit->how);
    exit->status = -1;
  }

  // The kubelet gives a pod a reason when it evicts it, turns it away, or shuts down.
  const Json& disruption = Find(At(status, "conditions"), "type", "DisruptionTarget");
  const Json& cause = TextAt(disruption, "status") == "True" ? disruption : status;
  if (!exit && failed) exit.emplace().how = "failed";
  if (exit && !TextAt(cause, "reason").empty()) {
    exit->disrupted = true;
    exit->how = fmt::format("was stopped by the cluster ({}: {})", TextAt(cause, "reason"),
                            TextAt(cause, "message"));
  }
  return exit;
}

std::optional<Trouble> TroubleOf(const Json& status) {
  const Json& scheduled = Find(At(status, "conditions"), "type", "PodScheduled");
  if (TextAt(scheduled, "status") == "False") {
    return Trouble{TextAt(scheduled, "reason"), TextAt(scheduled, "message")};
  }
  for (const char* list : {"initContainerStatuses", "containerStatuses"}) {
    for (const Json& container : At(status, list)) {
      const Json& waiting = At(container, "state", "waiting");
      const std::string reason = TextAt(waiting, "reason");
      if (reason.empty() || reason == "ContainerCreating" || reason == "PodInitializing") continue;
      // The kubelet goes back and forth between these two, which is no news.
      return Trouble{reason == "ImagePullBackOff" ? "ErrImagePull" : reason,
                     TextAt(waiting, "message")};
    }
  }
  return std::nullopt;
}

}  // namespace

Job Job::Decode(const Json& object) {
  const Json& metadata = At(object, "metadata");
  const Json& spec = At(object, "spec");
  Job job{.key = {TextAt(metadata, "namespace"), TextAt(metadata, "name")},
          .uid = TextAt(metadata, "uid"),
          .version = TextAt(metadata, "resourceVersion"),
          .generation = IntegerAt(metadata, "generation").value_or(0),
          .deleting = metadata.contains("deletionTimestamp"),
          .spec = Dump(spec),
          .clean_all_pods = TextAt(spec, "cleanPodPolicy") == "all"};
  if (const auto seconds = IntegerAt(spec, "ttlSecondsAfterFinished")) {
    job.time_to_live = absl::Seconds(*seconds);
  }
  if (object.contains("status")) {
    google::protobuf::util::JsonParseOptions options;
    options.ignore_unknown_fields = true;
    // The schema was made from the same message, so the API server holds nothing that cannot fit.
    std::ignore =
        google::protobuf::util::JsonStringToMessage(Dump(object["status"]), &job.status, options);
  }
  return job;
}

std::string Place::Name() const { return ProcessName(role, index); }

Pod Pod::Decode(const Json& object) {
  const Json& metadata = At(object, "metadata");
  const Json& status = At(object, "status");
  const Json& main_state = At(Find(At(status, "containerStatuses"), "name",
                                   TextAt(metadata, "annotations", kMainContainerAnnotation)),
                              "state");
  const std::string phase = TextAt(status, "phase");
  const Json& finalizers = At(metadata, "finalizers");
  Pod pod{.key = KeyOfChild(metadata),
          .job_uid = OwnerOf(metadata),
          .name = TextAt(metadata, "name"),
          .uid = TextAt(metadata, "uid"),
          .place = PlaceOf(At(metadata, "labels")),
          .spec_hash = TextAt(metadata, "annotations", kSpecHashAnnotation),
          .template_hash = TextAt(metadata, "annotations", kTemplateHashAnnotation),
          .ip = TextAt(status, "podIP"),
          .exit = ExitOfPod(status, main_state),
          .trouble = TroubleOf(status),
          .settled = phase == "Succeeded" || phase == "Failed",
          .gone_by = ParseTime(TextAt(metadata, "deletionTimestamp")),
          .held = std::find(finalizers.begin(), finalizers.end(), kOutcomeFinalizer) !=
                  finalizers.end()};
  pod.running = !pod.exit && main_state.contains("running");
  return pod;
}

Service Service::Decode(const Json& object) {
  const Json& metadata = At(object, "metadata");
  return {KeyOfChild(metadata), OwnerOf(metadata), TextAt(metadata, "uid")};
}

}  // namespace paceline::kube
