// Completes a role's template to the pod of one place.
#include <fmt/core.h>

#include <utility>

#include "absl/strings/strip.h"
#include "core/node/membership.h"
#include "io/log.h"
#include "io/posix/memory.h"
#include "io/token.h"
#include "operator/reconcile/blueprint.h"
#include "operator/reconcile/gpus.h"

namespace paceline::kube {
namespace {

constexpr const char* kJobFileAnnotation = "paceline.dev/job-file";
constexpr const char* kStoragePath = "/var/lib/paceline";
constexpr const char* kJobFilePath = "/etc/paceline";
constexpr const char* kSharedMemoryPath = "/dev/shm";
constexpr const char* kKeepEndOfLog = "FallbackToLogsOnError";
constexpr int kUser = 65532;
// An old coordinator, cut off or forced out, may hold the directory for a while.
constexpr int kLockWaitSeconds = 300;

// What the `restricted` level of Pod Security asks for, wherever the template has no opinion.
void Restrict(const Json& pod_security, Json& security) {
  const auto given = [&](const char* key) -> const Json& {
    return At(security.contains(key) ? security : pod_security, key);
  };
  const auto suggest = [&](const char* key, Json value) {
    if (given(key).is_null()) security[key] = std::move(value);
  };
  suggest("seccompProfile", {{"type", "RuntimeDefault"}});
  suggest("runAsUser", kUser);
  if (given("runAsUser") == 0 || given("privileged") == true) return;
  suggest("runAsNonRoot", true);
  suggest("allowPrivilegeEscalation", false);
  suggest("capabilities", {{"drop", {"ALL"}}});
}

Json Probe(const char* path, int period_seconds, int failures) {
  return {{"httpGet", {{"path", path}, {"port", kHttpPort}}},
          {"periodSeconds", period_seconds},
          {"timeoutSeconds", 5},
          {"failureThreshold", failures}};
}

Json FieldOfPod(const std::string& path) { return {{"fieldPath", path}}; }

void Mount(const char* name, const char* path, Json volume, Json& spec, Json& container) {
  volume["name"] = name;
  spec["volumes"].push_back(std::move(volume));
  container["volumeMounts"].push_back({{"name", name}, {"mountPath", path}});
}

// PyTorch's data loaders and NCCL pass tensors through it, and a container's own has only 64 MB.
void MountSharedMemory(Json& spec, Json& container) {
  if (At(spec, "hostIPC") == true) return;  // That brings the node's.
  for (const Json& mount : At(container, "volumeMounts")) {
    if (absl::StripSuffix(TextAt(mount, "mountPath"), "/") == kSharedMemoryPath) return;
  }
  Mount("paceline-shm", kSharedMemoryPath, {{"emptyDir", {{"medium", "Memory"}}}}, spec, container);
}

}  // namespace

Json Blueprint::MakePod(Place place, const std::string& name) const {
  const Role& role = roles_.at(place.role);
  Json pod = role.pod_template;
  Json& spec = pod["spec"];
  Json& main = spec["containers"][role.main];

  Json ours = Metadata(name);
  ours["labels"][kRoleLabel] = RoleName(place.role);
  ours["labels"][kIndexLabel] = std::to_string(place.index);
  if (place.role == pb::ROLE_WORKER && spec_.has_gpu()) ours["labels"][kGpuLabel] = "true";
  ours["annotations"] = {{kMainContainerAnnotation, main["name"]},
                         {kSpecHashAnnotation, spec_hash_},
                         {kTemplateHashAnnotation, role.hash}};
  pod["metadata"].merge_patch(ours);

  spec["restartPolicy"] = "Never";  // The operator restarts, and counts.
  spec["hostname"] = place.Name();
  spec["subdomain"] = object_name_;
  spec.emplace("enableServiceLinks", false);
  if (!spec.contains("serviceAccountName")) spec.emplace("automountServiceAccountToken", false);
  if (At(spec, "hostNetwork") == true) spec.emplace("dnsPolicy", "ClusterFirstWithHostNet");
  for (const std::string& secret : defaults_.image_pull_secrets) {
    if (Find(At(spec, "imagePullSecrets"), "name", secret).is_null()) {
      spec["imagePullSecrets"].push_back({{"name", secret}});
    }
  }
  for (size_t i = 0; i < At(spec, "initContainers").size(); ++i) {
    spec["initContainers"][i].emplace("terminationMessagePolicy", kKeepEndOfLog);
  }
  CompleteMain(place, At(spec, "securityContext"), main);
  if (place.role == pb::ROLE_COORDINATOR) {
    pod["metadata"]["finalizers"].push_back(kOutcomeFinalizer);
    MountFiles(pod, main);
  } else if (place.role == pb::ROLE_WORKER && !spec_.workers().command().empty()) {
    MountSharedMemory(spec, main);
  }
  return pod;
}

// Of the user's text, only the job's name is here, and that is a DNS label.
Json Blueprint::Arguments(Place place) const {
  Json arguments = {RoleName(place.role), "--host=0.0.0.0", "--advertise=$(PACELINE_POD_IP)",
                    fmt::format("--grpc-port={}", kGrpcPort),
                    fmt::format("--http-port={}", kHttpPort)};
  if (place.role == pb::ROLE_COORDINATOR) {
    arguments.push_back(fmt::format("--file={}/job.json", kJobFilePath));
    arguments.push_back(fmt::format("--out={}/{}", kStoragePath, key_.name));
    arguments.push_back(fmt::format("--lock-wait={}", kLockWaitSeconds));
    arguments.push_back("--exit-report=/dev/termination-log");
    // Whoever can read the job's uid can read its status, so the operator needs no Secret.
    arguments.push_back("--status-token=" + uid_);
    return arguments;
  }
  arguments.push_back(fmt::format("--index={}", place.index));
  arguments.push_back(
      fmt::format("--coordinator={}.{}:{}", Place().Name(), object_name_, kGrpcPort));
  arguments.push_back(fmt::format("--tcp-port={}", kTensorPort));
  return arguments;
}

void Blueprint::CompleteMain(Place place, const Json& pod_security, Json& container) const {
  container["command"] = {"paceline"};
  container["args"] = Arguments(place);
  container["terminationMessagePath"] = "/dev/termination-log";
  container["terminationMessagePolicy"] = kKeepEndOfLog;
  container["env"].push_back(
      {{"name", kTokenVariable},
       {"valueFrom", {{"secretKeyRef", {{"name", object_name_}, {"key", "token"}}}}}});
  container["env"].push_back(
      {{"name", "PACELINE_POD_IP"}, {"valueFrom", {{"fieldRef", FieldOfPod("status.podIP")}}}});
  // Not in the job's file, so that a new limit replaces only this role's pods.
  container["env"].push_back(
      {{"name", kMemoryLimitVariable},
       {"valueFrom", {{"resourceFieldRef", {{"resource", "limits.memory"}}}}}});
  // A process logs before it has seen the job.
  if (spec_.log_format() == pb::LOG_FORMAT_JSON) {
    container["env"].push_back({{"name", kLogFormatVariable}, {"value", "json"}});
  }
  HideUnclaimedGpus(container);

  const auto listen = [&](const char* name, int port) {
    container["ports"].push_back({{"name", name}, {"containerPort", port}});
  };
  listen("paceline-grpc", kGrpcPort);
  listen("paceline-http", kHttpPort);
  if (place.role != pb::ROLE_COORDINATOR) listen("paceline-tcp", kTensorPort);

  Json liveness = Probe("/healthz", 5, 3);
  liveness["terminationGracePeriodSeconds"] = 1;  // A frozen process makes no use of more.
  container.emplace("livenessProbe", liveness);
  container.emplace("startupProbe", Probe("/healthz", 1, 2 * kLockWaitSeconds));
  container.emplace("readinessProbe", Probe("/readyz", 5, 1));
  Restrict(pod_security, container["securityContext"]);
}

void Blueprint::MountFiles(Json& pod, Json& container) const {
  Json& spec = pod["spec"];
  Mount("paceline-storage", kStoragePath, {{"persistentVolumeClaim", {{"claimName", ClaimName()}}}},
        spec, container);
  spec["securityContext"].emplace("fsGroup", kUser);
  spec["securityContext"].emplace("fsGroupChangePolicy", "OnRootMismatch");

  // In an argument or a variable, Kubernetes would expand any $(NAME) in the user's text.
  pod["metadata"]["annotations"][kJobFileAnnotation] = job_file_;
  const Json item = {
      {"path", "job.json"},
      {"fieldRef", FieldOfPod(fmt::format("metadata.annotations['{}']", kJobFileAnnotation))}};
  Mount("paceline-job", kJobFilePath, {{"downwardAPI", {{"items", Json::array({item})}}}}, spec,
        container);
}

}  // namespace paceline::kube
