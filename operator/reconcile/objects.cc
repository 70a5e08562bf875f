#include "operator/reconcile/objects.h"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "core/runtime/identity.h"
#include "operator/kube/resources.h"
#include "operator/pod/layout.h"
#include "operator/reconcile/last_applied.h"
#include "operator/upload/pieces.h"

namespace paceline::kube {
namespace {

JobKey KeyOfChild(const Json& metadata) {
  return {TextAt(metadata, "namespace"), TextAt(metadata, "labels", kJobLabel)};
}

std::string OwnerOf(const Json& metadata) {
  return TextAt(Find(At(metadata, "ownerReferences"), "kind", kJobs.kind), "uid");
}

const Json& ConditionOf(const Json& status, const char* type) {
  return Find(At(status, "conditions"), "type", type);
}

std::optional<absl::Time> TimeOfChange(const Json& condition) {
  return ParseTime(TextAt(condition, "lastTransitionTime"));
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

const Json& StateOfInit(const Json& status, const char* name) {
  return At(Find(At(status, "initContainerStatuses"), "name", name), "state");
}

// Paceline cannot check for a C library without one, so it is the loader or the runtime that tells.
std::string HopelessCause(const Pod::Exit& exit, const Json& status, const Json& container) {
  if (StateOfInit(status, kInstallContainer).is_null()) return "";
  const std::string& words = exit.last_words;
  if (exit.status == kExitCannotPrepare) return words;
  const std::string glibc(absl::StripAsciiWhitespace(
      TextAt(StateOfInit(status, kInstallContainer), "terminated", "message")));
  const std::string needs =
      fmt::format("Paceline needs glibc {} or later. Use another image than {}", glibc,
                  TextAt(container, "image"));
  // The loader says it once for each library, so the first lines may have been cut off.
  if (absl::StrContains(words, std::string(kInstalledProgram) + ": ") &&
      absl::StrContains(words, "GLIBC_")) {
    return "the image's C library is too old: " + needs;
  }
  const bool was_not_run = words.starts_with("exec ") || exit.how == "could not be started";
  if (was_not_run && absl::StrContains(words, kInstalledProgram) &&
      absl::StrContains(words, "no such file")) {
    return "the image has no glibc, as Alpine's have none: " + needs;
  }
  return "";
}

std::optional<Pod::Exit> ExitOfPod(const Json& status, const Json& main) {
  const Json& main_state = At(main, "state");
  std::optional<Pod::Exit> exit;
  const bool failed = TextAt(status, "phase") == "Failed";
  if (main_state.contains("terminated")) exit = ExitOf(main_state["terminated"]);
  if (exit) exit->hopeless = HopelessCause(*exit, status, main);
  for (const Json& container : At(status, "initContainerStatuses")) {
    const Json& terminated = At(container, "state", "terminated");
    if (exit || !failed || IntegerAt(terminated, "exitCode").value_or(0) == 0) continue;
    exit = ExitOf(terminated);
    if (TextAt(container, "name").starts_with("paceline-")) {
      exit->hopeless = HopelessCause(*exit, status, container);
    }
    exit->how =
        fmt::format("never ran: the init container {} {}", TextAt(container, "name"), exit->how);
    exit->status = -1;
  }

  // The kubelet gives a pod a reason when it evicts it, turns it away, or shuts down.
  const Json& disruption = ConditionOf(status, "DisruptionTarget");
  const bool is_target = TextAt(disruption, "status") == "True";
  const Json& cause = is_target ? disruption : status;
  if (!exit && failed) exit.emplace().how = "failed";
  if (exit && !is_target && TextAt(status, "reason") == "Evicted") {
    // It has exceeded a limit of its own, and would again.
    exit->status = -1;
    exit->disrupted = false;
    exit->how = fmt::format("was evicted ({})", TextAt(status, "message"));
  } else if (exit && !TextAt(cause, "reason").empty()) {
    exit->disrupted = true;
    exit->how = fmt::format("was stopped by the cluster ({}: {})", TextAt(cause, "reason"),
                            TextAt(cause, "message"));
  }
  return exit;
}

std::optional<Trouble> TroubleOf(const Json& status) {
  const Json& scheduled = ConditionOf(status, "PodScheduled");
  if (TextAt(scheduled, "status") == "False" && TextAt(scheduled, "reason") != "SchedulingGated") {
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

// When a node stops answering, Kubernetes marks its pods as not ready, and then evicts them for its
// taint. Under any other taint, a pod that holds some state is still ready when it is evicted.
bool IsLost(const Pod& pod, const Json& status) {
  const Json& disruption = ConditionOf(status, "DisruptionTarget");
  return pod.gone_by && TextAt(disruption, "status") == "True" &&
         TextAt(disruption, "reason") == "DeletionByTaintManager" && pod.unready_since &&
         pod.unready_since <= TimeOfChange(disruption);
}

void DecodeScheduling(const Json& object, Pod& pod) {
  const Json& metadata = At(object, "metadata");
  const Json& status = At(object, "status");
  pod.node = TextAt(object, "spec", "nodeName");
  for (const Json& gate : At(object, "spec", "schedulingGates")) {
    (TextAt(gate, "name") == kGangGate ? pod.gated : pod.queued) = true;
  }
  const Json& scheduled = ConditionOf(status, "PodScheduled");
  if (pod.node.empty() && TextAt(scheduled, "reason") == "Unschedulable") {
    pod.unschedulable_since = TimeOfChange(scheduled).value_or(pod.created);
  }
  pod.in_kueue_group = At(metadata, "labels").contains(kKueueGroupLabel);
  pod.ends_kueue_group = TextAt(metadata, "annotations", kKueueRetriableAnnotation) == "false";
  pod.preempted = TextAt(ConditionOf(status, "TerminationTarget"), "status") == "True";
}

void DecodeRequirements(const Json& object, Pod& pod) {
  const Json& resolution = StateOfInit(At(object, "status"), kResolveContainer);
  pod.installs_requirements = resolution.contains("running");
  pod.resolved = IntegerAt(resolution, "terminated", "exitCode") == 0;
  pod.lacks_pins = !Find(At(object, "spec", "initContainers"), "name", kPinContainer).is_null() &&
                   !At(object, "metadata", "annotations").contains(kPinsAnnotation);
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
          .dropped_choice = DroppedChoice(object),
          .labels = At(metadata, "labels"),
          .volcano_queue = TextAt(metadata, "annotations", "scheduling.volcano.sh/queue-name"),
          .resume = TextAt(metadata, "annotations", kResumeAnnotation),
          .suspended = At(spec, "suspend") == true,
          .retains_claim = At(spec, "storage", "retain") != false,
          .clean_all_pods = TextAt(spec, "cleanPodPolicy") == "all"};
  job.awaits_upload = At(spec, "workers").contains("upload") &&
                      TextAt(metadata, "annotations", kUploadedAnnotation) != job.uid;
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

Json Job::OwnerReferences() const {
  const Json owner = {{"apiVersion", kJobs.api_version},
                      {"kind", kJobs.kind},
                      {"name", key.name},
                      {"uid", uid},
                      {"controller", true},
                      {"blockOwnerDeletion", true}};
  return Json::array({owner});
}

std::string Place::Name() const { return ProcessName(role, index); }

Pod Pod::Decode(const Json& object) {
  const Json& metadata = At(object, "metadata");
  const Json& status = At(object, "status");
  const Json& main = Find(At(status, "containerStatuses"), "name",
                          TextAt(metadata, "annotations", kMainContainerAnnotation));
  const Json& main_state = At(main, "state");
  const std::string phase = TextAt(status, "phase");
  Pod pod{.key = KeyOfChild(metadata),
          .job_uid = OwnerOf(metadata),
          .name = TextAt(metadata, "name"),
          .uid = TextAt(metadata, "uid"),
          .place = PlaceOf(At(metadata, "labels")),
          .spec_hash = TextAt(metadata, "annotations", kSpecHashAnnotation),
          .template_hash = TextAt(metadata, "annotations", kTemplateHashAnnotation),
          .created = ParseTime(TextAt(metadata, "creationTimestamp")).value_or(absl::UnixEpoch()),
          .ip = TextAt(status, "podIP"),
          .trouble = TroubleOf(status),
          .exit = ExitOfPod(status, main),
          .settled = phase == "Succeeded" || phase == "Failed",
          .stopping = IntegerAt(object, "spec", "activeDeadlineSeconds") == 1,
          .gone_by = ParseTime(TextAt(metadata, "deletionTimestamp"))};
  std::ignore = absl::SimpleAtoi(TextAt(metadata, "annotations", kAttemptAnnotation), &pod.attempt);
  DecodeScheduling(object, pod);
  DecodeRequirements(object, pod);
  pod.serves_files = pod.job_uid.empty() && TextAt(metadata, "labels", kRoleLabel) == kFilesRole;
  if (const Json& ready = ConditionOf(status, "Ready"); TextAt(ready, "status") != "True") {
    pod.unready_since = TimeOfChange(ready).value_or(pod.created);
  }
  pod.lost = IsLost(pod, status);
  pod.running = !pod.exit && !pod.lost && main_state.contains("running");
  const std::optional<absl::Time> started = ParseTime(TextAt(main_state, "running", "startedAt"));
  pod.faltering = started && At(main, "ready") == false && pod.unready_since > started;
  pod.grace_seconds = IntegerAt(metadata, "deletionGracePeriodSeconds")
                          .value_or(IntegerAt(object, "spec", "terminationGracePeriodSeconds")
                                        .value_or(kUsualGraceSeconds));
  for (const Json& finalizer : At(metadata, "finalizers")) {
    if (finalizer == kOutcomeFinalizer || (finalizer == kKueueFinalizer && pod.in_kueue_group)) {
      pod.finalizers.push_back(finalizer);
    }
  }
  return pod;
}

Child Child::Decode(const Json& object) {
  const Json& metadata = At(object, "metadata");
  return {.key = KeyOfChild(metadata),
          .job_uid = TextAt(metadata, "labels", kUidLabel),
          .name = TextAt(metadata, "name"),
          .uid = TextAt(metadata, "uid"),
          .owned = !OwnerOf(metadata).empty(),
          .shared = At(metadata, "annotations").contains(kSharedAnnotation)};
}

}  // namespace paceline::kube
