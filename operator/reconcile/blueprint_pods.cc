// Completes a role's template to the pod of one place.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/strip.h"
#include "core/runtime/identity.h"
#include "core/runtime/timeouts.h"
#include "io/log.h"
#include "io/posix/memory.h"
#include "io/tls/encryption.h"
#include "io/token.h"
#include "operator/pod/layout.h"
#include "operator/reconcile/blueprint.h"
#include "operator/reconcile/gpus.h"

namespace paceline::kube {
namespace {

constexpr const char* kJobFileAnnotation = "paceline.dev/job-file";
constexpr const char* kSchemeAnnotation = "paceline.dev/scheme";  // For Prometheus.
constexpr const char* kJobFilePath = "/etc/paceline";
constexpr const char* kSharedMemoryPath = "/dev/shm";
constexpr const char* kKeepEndOfLog = "FallbackToLogsOnError";
// The coordinator of a deleted job of the same name may hold the directory for a while.
constexpr int kLockWaitSeconds = 300;
constexpr int kLivenessFailures = 3;
// A node gets this taint when it has been silent for most of a minute.
constexpr const char* kUnreachableTaint = "node.kubernetes.io/unreachable";
constexpr int kUnreachableSeconds = 5;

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

// The image knows no such user. PyTorch then fails for want of a name, and caches for want of a
// home.
void NameOurUser(Json& container) {
  if (At(container, "securityContext", "runAsUser") != kUser) return;
  for (const auto& [name, value] : {std::pair("USER", "paceline"), {"HOME", "/tmp"}}) {
    if (!Find(At(container, "env"), "name", name).is_null()) continue;
    container["env"].push_back({{"name", name}, {"value", value}});
  }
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

// A node may satisfy any one of the terms, so each must rule that node out.
void Avoid(const std::string& node, Json& spec) {
  Json& terms = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
                    ["nodeSelectorTerms"];
  if (terms.empty()) terms = Json::array({Json::object()});
  for (Json& term : terms) {
    term["matchFields"].push_back(
        {{"key", "metadata.name"}, {"operator", "NotIn"}, {"values", Json::array({node})}});
  }
}

}  // namespace

// Kueue admits a replacement only if it is just like the pod before.
std::vector<std::string> Blueprint::AvoidedNodes(Place place) const {
  std::vector<std::string> nodes;
  for (const pb::TrainingJobStatus::Quarantine& each : job_.status.quarantines()) {
    if (each.process() == place.Name() && gang_.queue.empty() &&
        !At(roles_.at(place.role).pod_template, "spec").contains("nodeName")) {
      nodes.push_back(each.node());
    }
  }
  return nodes;
}

bool Blueprint::IsMisplaced(const Pod& pod) const {
  return !pod.node.empty() && std::ranges::count(AvoidedNodes(pod.place), pod.node) > 0;
}

Json Blueprint::MakePod(Place place, const std::string& name, absl::Time now) const {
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
                         {kTemplateHashAnnotation, role.hash},
                         {kAttemptAnnotation, std::to_string(job_.status.attempt())}};
  if (!has_old_image_) ours["annotations"][kSchemeAnnotation] = "https";
  for (const auto& [label, value] : job_.labels.items()) {
    pod["metadata"]["labels"].emplace(label, value);
  }
  pod["metadata"].merge_patch(ours);
  gang_.Enrol(place, pod);
  AddPlacement(place.role, spec);
  for (const std::string& node : AvoidedNodes(place)) Avoid(node, spec);

  spec["restartPolicy"] = "Never";  // The operator restarts, and counts.
  spec["hostname"] = place.Name();
  spec["subdomain"] = object_name_;
  spec.emplace("terminationGracePeriodSeconds", kCheckpointGraceSeconds);
  spec.emplace("enableServiceLinks", false);
  if (!spec.contains("serviceAccountName")) spec.emplace("automountServiceAccountToken", false);
  if (At(spec, "hostNetwork") == true) spec.emplace("dnsPolicy", "ClusterFirstWithHostNet");
  for (const std::string& secret : defaults_.image_pull_secrets) {
    if (Find(At(spec, "imagePullSecrets"), "name", secret).is_null()) {
      spec["imagePullSecrets"].push_back({{"name", secret}});
    }
  }
  RequestMemory(place.role, main);
  pod["metadata"]["annotations"].erase(kPinsAnnotation);
  if (Installs(place.role)) AddInstallation(place.role, pod, main);
  for (size_t i = 0; i < At(spec, "initContainers").size(); ++i) {
    spec["initContainers"][i].emplace("terminationMessagePolicy", kKeepEndOfLog);
  }
  CompleteMain(place, now, main);
  for (const char* list : {"initContainers", "containers"}) {
    for (size_t i = 0; i < At(spec, list).size(); ++i) {
      Json& container = spec[list][i];
      // Its other containers have so far run as their images say.
      if (has_old_image_ && &container != &main) continue;
      Restrict(At(spec, "securityContext"), container["securityContext"]);
      NameOurUser(container);
    }
  }
  if (place.role == pb::ROLE_COORDINATOR) {
    MountFiles(pod, main);
  } else if (place.role == pb::ROLE_WORKER && !spec_.workers().command().empty()) {
    MountSharedMemory(spec, main);
  }
  return pod;
}

// Of the user's text, only the job's name is here, and that is a DNS label.
Json Blueprint::Arguments(Place place, absl::Time now) const {
  const bool coordinates = place.role == pb::ROLE_COORDINATOR;
  Json arguments = {RoleName(place.role), has_old_image_ ? "--host=0.0.0.0" : "--host=::",
                    "--advertise=$(PACELINE_POD_IP)", fmt::format("--grpc-port={}", kGrpcPort),
                    fmt::format("--http-port={}", kHttpPort)};
  // Whoever can read the job's uid can read its status and metrics, so they need no Secret.
  if (coordinates || !has_old_image_) arguments.push_back("--status-token=" + job_.uid);
  if (!has_old_image_) arguments.push_back(fmt::format("--epoch={}", absl::ToUnixMillis(now)));
  if (!coordinates) {
    arguments.push_back(fmt::format("--index={}", place.index));
    arguments.push_back(
        fmt::format("--coordinator={}.{}:{}", Place().Name(), object_name_, kGrpcPort));
    arguments.push_back(fmt::format("--tcp-port={}", kTensorPort));
    return arguments;
  }
  arguments.push_back(fmt::format("--file={}/job.json", kJobFilePath));
  arguments.push_back(fmt::format("--out={}/{}", kStoragePath, job_.key.name));
  arguments.push_back(fmt::format("--lock-wait={}", kLockWaitSeconds));
  arguments.push_back("--exit-report=/dev/termination-log");
  if (!has_old_image_) arguments.push_back("--owner=" + job_.uid);
  return arguments;
}

void Blueprint::AddVariables(Json& container) const {
  const auto add = [&](const char* name, const char* kind, Json value) {
    container["env"].push_back({{"name", name}, {kind, std::move(value)}});
  };
  const auto of_secret = [&](const char* key) {
    return Json{{"secretKeyRef", {{"name", secret_name_}, {"key", key}}}};
  };
  add(kTokenVariable, "valueFrom", of_secret("token"));
  if (!has_old_image_) add(kEndorsementVariable, "valueFrom", of_secret("endorsement"));
  add("PACELINE_POD_IP", "valueFrom", {{"fieldRef", FieldOfPod("status.podIP")}});
  add("PACELINE_NODE", "valueFrom", {{"fieldRef", FieldOfPod("spec.nodeName")}});
  // Not in the job's file, so that a new limit replaces only this role's pods.
  add(kMemoryLimitVariable, "valueFrom", {{"resourceFieldRef", {{"resource", "limits.memory"}}}});
  // A process dials and logs before it has seen the job.
  add(kEncryptionVariable, "value", EncryptionWord(spec_.encryption()));
  if (spec_.log_format() == pb::LOG_FORMAT_JSON) add(kLogFormatVariable, "value", "json");
  if (spec_.storage().has_secret_name()) {
    container["envFrom"].push_back({{"secretRef", {{"name", spec_.storage().secret_name()}}}});
  }
  HideUnclaimedGpus(container);
}

void Blueprint::RequestMemory(pb::Role role, Json& container) const {
  const auto request = memory_requests_.find(std::string(RoleName(role)));
  if (request == memory_requests_.end() ||
      At(container, "resources", "limits").contains("memory")) {
    return;
  }
  container["resources"]["requests"].emplace("memory", fmt::format("{}Mi", request->second >> 20));
}

void Blueprint::AddPlacement(pb::Role role, Json& spec) const {
  // Fencing makes it safe to replace a pod that may still run, so the usual 5 minutes are wasted.
  const auto has_a_say = [](const Json& toleration) {
    const std::string key = TextAt(toleration, "key");
    const std::string effect = TextAt(toleration, "effect");
    return (key.empty() || key == kUnreachableTaint) && (effect.empty() || effect == "NoExecute");
  };
  if (const Json& given = At(spec, "tolerations");
      std::none_of(given.begin(), given.end(), has_a_say)) {
    spec["tolerations"].push_back({{"key", kUnreachableTaint},
                                   {"operator", "Exists"},
                                   {"effect", "NoExecute"},
                                   {"tolerationSeconds", kUnreachableSeconds}});
  }
  if (role != pb::ROLE_COORDINATOR) {
    Json peers = Labels();
    peers[kRoleLabel] = RoleName(role);
    const Json spread = {{"topologyKey", "kubernetes.io/hostname"},
                         {"maxSkew", 1},
                         {"whenUnsatisfiable", "ScheduleAnyway"},
                         {"labelSelector", {{"matchLabels", peers}}}};
    spec.emplace("topologySpreadConstraints", Json::array({spread}));
  } else if (!job_.status.admitted() && gang_.scheduler.empty() && !spec.contains("nodeName")) {
    spec["schedulingGates"].push_back({{"name", kGangGate}});
  }
}

void Blueprint::CompleteMain(Place place, absl::Time now, Json& container) const {
  container["command"] = {"paceline"};
  container["args"] = Arguments(place, now);
  container["terminationMessagePath"] = "/dev/termination-log";
  container["terminationMessagePolicy"] = kKeepEndOfLog;
  if (Installs(place.role)) RunInstalled(place.role, container);
  AddVariables(container);
  if (place.role == pb::ROLE_WORKER && is_portable_ && !spec_.workers().command().empty()) {
    container["env"].push_back({{"name", kAnnounceChiefVariable}, {"value", "1"}});
  }

  const auto listen = [&](const char* name, int port) {
    container["ports"].push_back({{"name", name}, {"containerPort", port}});
  };
  listen("paceline-grpc", kGrpcPort);
  listen("paceline-http", kHttpPort);
  if (place.role != pb::ROLE_COORDINATOR) listen("paceline-tcp", kTensorPort);

  const double period = std::ceil(ToSeconds(Timeouts(spec_).frozen) / kLivenessFailures);
  Json liveness = Probe("/healthz", static_cast<int>(period), kLivenessFailures);
  liveness["terminationGracePeriodSeconds"] = 1;  // A frozen process makes no use of more.
  container.emplace("livenessProbe", liveness);
  container.emplace("startupProbe", Probe("/healthz", 1, 2 * kLockWaitSeconds));
  container.emplace("readinessProbe", Probe("/readyz", 5, 1));
}

void Blueprint::MountFiles(Json& pod, Json& container) const {
  Json& spec = pod["spec"];
  // With a store, the coordinator's directory is only a copy, which it fills again at its start.
  const Json volume = spec_.storage().has_url()
                          ? Json{{"emptyDir", Json::object()}}
                          : Json{{"persistentVolumeClaim", {{"claimName", ClaimName()}}}};
  Mount("paceline-storage", kStoragePath, volume, spec, container);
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
